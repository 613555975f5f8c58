// Package server is Nerite as a library: it serves Triton model repositories over gRPC and HTTP,
// with the backends that it is given.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/nerite-server/nerite/batcher"
	"github.com/nerite-server/nerite/internal/logging"
	"github.com/nerite-server/nerite/internal/tracing"
	"github.com/nerite-server/nerite/internal/version"
	"github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/repository"
	"github.com/nerite-server/nerite/server/internal/auth"
	"github.com/nerite-server/nerite/server/internal/grpcapi"
	"github.com/nerite-server/nerite/server/internal/service"
)

// A Server is running from Start until Shutdown.
type Server struct {
	options  Options
	service  *service.Service
	registry *prometheus.Registry
	tokens   *auth.Tokens

	listeners struct{ http, grpc, metrics net.Listener }
	http      *http.Server
	metrics   *http.Server
	grpc      *grpcapi.Server
	serving   sync.WaitGroup
	stopOnce  sync.Once
}

// Start opens the ports and loads the models, and returns when those are ready. A client that
// connects meanwhile is answered then. The context bounds the start only.
func Start(ctx context.Context, options Options) (*Server, error) {
	options.Limits = options.Limits.WithDefaults()
	s := &Server{options: options, registry: prometheus.NewRegistry()}
	if err := s.build(); err != nil {
		return nil, err
	}
	starts, err := s.listen(ctx)
	if err == nil {
		err = s.service.Repository.Start(ctx)
	}
	if ctx.Err() == nil && options.Models.TolerateErrors && errors.Is(err, repository.ErrModelsFailed) {
		err = nil
	}
	if err != nil {
		impatient, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		for _, listener := range []net.Listener{s.listeners.http, s.listeners.grpc, s.listeners.metrics} {
			if listener != nil {
				listener.Close()
			}
		}
		return nil, errors.Join(err, s.service.Repository.Close(impatient))
	}
	for _, start := range starts {
		start()
	}
	return s, nil
}

func (s *Server) build() error {
	o, limits, models := &s.options, &s.options.Limits, &s.options.Models
	if !slices.Contains([]string{"", "auto", "cpu", "cuda"}, models.Device) {
		return fmt.Errorf("the device is %q; expected auto, cpu or cuda", models.Device)
	}
	log, control := logging.Adopt(cmp.Or(o.Log, zap.NewNop()))
	logMemory(log, limits.RequestMemory)
	sources, err := openSources(o.Repositories, models.CacheDir)
	if err != nil {
		return err
	}
	if o.Security.TokenFile != "" {
		if s.tokens, err = auth.ReadTokens(o.Security.TokenFile, log); err != nil {
			return err
		}
	}
	tracer, err := newTracer(o.Tracing, log)
	if err != nil {
		return err
	}
	repo, err := repository.New(repository.Options{
		Sources: sources, Backends: o.Backends, Log: log, Metrics: s.registry,
		Explicit: models.Explicit, Startup: models.Load, OnDemand: models.OnDemand, IdleTime: models.IdleTime,
		PollInterval: models.PollInterval, ConfigName: models.ConfigName, Strict: models.NoAutoComplete, Device: models.Device,
		Parallel: models.Parallel, Retries: models.Retries, LoadTime: models.LoadTime, DrainTime: models.DrainTime,
		ModelMemory:  models.MaxMemory,
		Limits:       batcher.Limits{Requests: limits.QueuedRequestsPerModel, Bytes: limits.QueuedBytesPerModel, Sequences: limits.Sequences},
		SharedLimits: &batcher.SharedLimits{MaxRequests: limits.QueuedRequests, MaxBytes: limits.QueuedBytes},
		Admission:    o.DeadlineAdmission,
	})
	s.service = &service.Service{
		Name: cmp.Or(o.Name, "nerite"), Version: version.Number, Repository: repo, Tracer: tracer, Log: log, LogControl: control,
		StrictReadiness: !o.LenientReadiness, SharedMemory: o.Security.AllowSharedMemory, AccessLog: o.AccessLog,
		Memory: service.NewMemory(limits.RequestMemory),
		Limits: service.Limits{
			RequestBytes: limits.RequestBytes, DecompressedBytes: limits.DecompressedBytes, Elements: limits.TensorElements,
			JSONDepth: limits.JSONDepth, Rank: limits.TensorRank, Tensors: limits.Tensors, Streams: limits.Streams,
			BodyTime: limits.BodyTime,
		},
	}
	return err
}

func newTracer(options TracingOptions, log *zap.Logger) (*tracing.Tracer, error) {
	settings := tracing.Defaults
	for key, value := range options.Settings {
		if err := settings.Set(key, []string{value}, tracing.Defaults); err != nil {
			return nil, err
		}
	}
	return tracing.New(tracing.Options{
		URL: options.URL, Resource: options.Resource, Settings: settings, Log: log,
		QueueSize: options.QueueSize, BatchSize: options.BatchSize, Delay: options.Delay,
	})
}

// Addresses has the host:port of each listener, or "" for one that is closed.
type Addresses struct{ HTTP, GRPC, Metrics string }

// Addresses returns where the server listens.
func (s *Server) Addresses() Addresses {
	address := func(l net.Listener) string {
		if l == nil {
			return ""
		}
		return l.Addr().String()
	}
	return Addresses{address(s.listeners.http), address(s.listeners.grpc), address(s.listeners.metrics)}
}

// A ModelStatus is one line of the repository index.
type ModelStatus struct {
	Name, Version string
	// State is READY, LOADING, UNLOADING, UNAVAILABLE, or empty for a model that was never loaded.
	State  string
	Device string
	Reason string
}

// Models returns the state of every model.
func (s *Server) Models(ctx context.Context) ([]ModelStatus, error) {
	index, err := s.service.Repository.Index(ctx, false)
	models := make([]ModelStatus, len(index))
	for i, line := range index {
		models[i] = ModelStatus{line.Name, line.Version, line.State, line.Device, line.Reason}
	}
	return models, err
}

// Config returns the completed config of the highest served version of a model.
func (s *Server) Config(ctx context.Context, model string) (*inference.ModelConfig, error) {
	out, err := s.service.ModelConfig(ctx, &inference.ModelConfigRequest{Name: model})
	return proto.CloneOf(out.GetConfig()), err
}

// Shutdown turns readiness false, lets sequences, streams and requests finish until the context
// ends, and finalizes the models. It returns an error if it had to cut any short. A second call
// only waits for the first.
func (s *Server) Shutdown(ctx context.Context) (err error) {
	s.stopOnce.Do(func() {
		s.service.Stopping.Store(true)
		select {
		case <-time.After(s.options.ShutdownDelay):
		case <-ctx.Done():
		}
		// A sequence's next request needs open ports.
		s.service.Repository.EndSequences(ctx)
		var closing sync.WaitGroup
		if s.grpc != nil {
			closing.Go(func() { s.grpc.Shutdown(ctx) })
		}
		closeHTTP(ctx, s.http)
		closing.Wait()
		if ctx.Err() != nil {
			err = errors.New("the time to exit ran out before everything in flight had finished")
		}
		err = cmp.Or(err, s.service.Repository.Close(ctx))

		last, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		closeHTTP(last, s.metrics)
		if traceErr := s.service.Tracer.Close(last); traceErr != nil {
			s.service.Log.Warn("the last traces were not sent", zap.Error(traceErr))
		}
		s.service.CloseSharedMemory()
		s.serving.Wait()
	})
	return err
}

func closeHTTP(ctx context.Context, server *http.Server) {
	if server != nil && server.Shutdown(ctx) != nil {
		server.Close()
	}
}
