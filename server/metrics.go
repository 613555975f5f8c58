package server

import (
	"net/http"
	"net/http/pprof"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/zap"

	"github.com/nerite-server/nerite/internal/gpu"
	"github.com/nerite-server/nerite/internal/stats"
	"github.com/nerite-server/nerite/server/internal/auth"
	"github.com/nerite-server/nerite/server/internal/httpapi"
)

// metricsRoutes adds the machine's metrics to the models', and returns the routes of their port.
func (s *Server) metricsRoutes() []httpapi.Route {
	o, log := &s.options, s.service.Log
	s.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	s.registry.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{
		Name: "nerite_log_lines_dropped_total", Help: "Lines of the log that were lost because its reader had stalled or left.",
	}, func() float64 { return float64(s.service.LogControl.Dropped()) }))
	s.registry.MustRegister(s.service.Memory.Requests, &s.service.Refusals)
	s.registry.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{
		Name: "nerite_idle_connections_closed_total", Help: "Idle connections that were closed to make room for new ones.",
	}, func() float64 { return float64(s.service.Connections.Closed()) }))
	if !o.NoCPUMetrics {
		s.registry.MustRegister(stats.NewMachine())
	}
	if !o.NoGPUMetrics && o.Models.Device != "cpu" {
		if collector, err := gpu.Collector(); err == nil {
			s.registry.MustRegister(collector)
		} else {
			log.Debug("no GPU metrics", zap.Error(err))
		}
	}
	route := func(path string, area auth.Area, handler http.HandlerFunc) httpapi.Route {
		return httpapi.Route{Method: http.MethodGet, Path: path, Area: area, Handle: func(w http.ResponseWriter, r *http.Request) error {
			handler(w, r)
			return nil
		}}
	}
	// One model's faulty metric must not hide the others.
	exporter := promhttp.HandlerFor(s.registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, ErrorLog: zap.NewStdLog(log)})
	routes := []httpapi.Route{route("/metrics", auth.Metrics, exporter.ServeHTTP), route("/metrics/{$}", auth.Metrics, exporter.ServeHTTP)}
	if o.Profiling {
		routes = append(routes, route("/debug/pprof/", auth.Profiling, pprof.Index),
			route("/debug/pprof/profile", auth.Profiling, pprof.Profile), route("/debug/pprof/trace", auth.Profiling, pprof.Trace))
	}
	return routes
}
