package main

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"github.com/nerite-server/nerite/internal/logging"
	"github.com/nerite-server/nerite/server"
)

// settings is what the flags say. resolve works the rest of it into the options.
type settings struct {
	options  server.Options
	log      logging.Settings
	warnings []string

	controlMode string
	pollTime    time.Duration
	watch       bool
	exitTime    time.Duration

	host                string
	http, grpc, metrics port
	compression         string
	anyPings            bool

	tls, grpcTLS       tlsFiles
	useSSL, useMutual  bool
	traceConfig        []string
	backendConfig      []string
	python, debugModel string
	onnxLibrary        string
	backendDirectory   string
	// checkOnly is set by `nerite check`, whose backends must run none of a model's code.
	checkOnly bool
}

type port struct {
	allow   bool
	address string
	number  int
}

func (s *settings) declare(flags *pflag.FlagSet) {
	flags.SortFlags = false
	s.declareModels(group{flags, "Models"})
	s.declareBackends(group{flags, "Backends"})
	s.declareNetwork(group{flags, "Network"})
	s.declareSecurity(group{flags, "Security"})
	s.declareObservability(group{flags, "Logs, metrics and traces"})
	s.declareLimits(group{flags, "Limits"})
	s.declareTriton(group{flags, "Other flags of tritonserver"})
}

func (s *settings) declareModels(g group) {
	o, m := &s.options, &s.options.Models
	g.list(&o.Repositories, "model-repository", "a folder of models, or s3://BUCKET/PATH")
	g.choice(&s.controlMode, "model-control-mode", "how models are loaded", "none", "explicit", "poll")
	g.list(&m.Load, "load-model", "a model to load at the start in explicit mode or on demand, or *")
	g.duration(&s.pollTime, "repository-poll-secs", 15*time.Second, time.Second, "time between looks for changes in poll mode")
	g.bool(&s.watch, "watch", false, "reload a model as soon as its files are saved, and stay up if it is broken")
	g.bool(&m.OnDemand, "load-on-demand", false, "load each model at its first request")
	g.duration(&m.IdleTime, "unload-idle-secs", 0, time.Second, "unload a model that was loaded on demand after so long unused")
	number(g, &m.MaxMemory, "max-model-memory", 0, 1, math.MaxInt64>>8, "bytes for all models; those loaded on demand are unloaded to make room (default no limit)")
	g.inverse(&m.TolerateErrors, "exit-on-error", "exit if a model fails to load at the start")
	g.inverse(&o.LenientReadiness, "strict-readiness", "be ready only while every model is")
	g.text(&m.ConfigName, "model-config-name", "", "prefer configs/NAME.pbtxt to config.pbtxt")
	g.bool(&m.NoAutoComplete, "disable-auto-complete-config", false, "take configs as they are written")
	number(g, &m.Parallel, "model-load-thread-count", 0, 1, math.MaxInt32, "models that load at once (default twice the cores, and at least 8)")
	number(g, &m.Retries, "model-load-retry-count", 0, 0, math.MaxInt32, "further tries after a load has failed")
	g.duration(&m.LoadTime, "model-load-timeout-secs", 0, time.Second, "fail a load that takes longer (default no limit)")
	g.duration(&m.DrainTime, "model-drain-timeout-secs", 0, time.Second, "time for the requests of an unloaded or replaced model to end (default --exit-timeout-secs)")
	g.text(&m.CacheDir, "repository-cache", "", "folder for the copies of s3:// repositories (default in the user's cache folder)")
	g.bool(&o.DeadlineAdmission, "deadline-admission", false, "refuse at once a request that cannot meet its gRPC deadline")
	g.duration(&s.exitTime, "exit-timeout-secs", 30*time.Second, time.Second, "time for what is in flight to finish after SIGTERM")
	g.duration(&o.ShutdownDelay, "shutdown-delay-secs", 0, time.Second, "time to go on serving, though not ready, after SIGTERM")
}

func (s *settings) declareBackends(g group) {
	g.choice(&s.options.Models.Device, "device", "where GPU configs run", "auto", "cpu", "cuda")
	g.text(&s.python, "python", "", "the interpreter or environment for model.py")
	g.text(&s.debugModel, "debug-model", "", "a Python model in which breakpoint() and debugpy work, without time limits")
	g.text(&s.onnxLibrary, "onnxruntime-library", "", "the path of libonnxruntime")
	g.add("backend-directory", "string", "", backendDirectoryHelp, s.setBackendDirectory)
	g.list(&s.backendConfig, "backend-config", "[BACKEND,]SETTING=VALUE")
}

func (s *settings) declareNetwork(g group) {
	o := &s.options
	g.text(&s.host, "host", "127.0.0.1", "the address of all three ports; 0.0.0.0 lets other machines in")
	for i, p := range []struct {
		name     string
		port     *port
		listener *server.Listener
	}{{"http", &s.http, &o.HTTP}, {"grpc", &s.grpc, &o.GRPC}, {"metrics", &s.metrics, nil}} {
		number(g, &p.port.number, p.name+"-port", 8000+i, 0, math.MaxUint16, "the "+p.name+" port; 0 picks a free one")
		g.text(&p.port.address, p.name+"-address", "", "the address of the "+p.name+" port")
		g.bool(&p.port.allow, "allow-"+p.name, true, "open the "+p.name+" port")
		if p.listener == nil {
			continue
		}
		g.bool(&p.listener.ReusePort, "reuse-"+p.name+"-port", false, "share the port with other processes")
		g.add(p.name+"-header-forward-pattern", "regexp", "", "headers that become request parameters", func(text string) (err error) {
			if p.listener.ForwardHeaders = nil; text != "" {
				p.listener.ForwardHeaders, err = regexp.Compile("(?i)" + text)
			}
			return err
		})
	}
	g.text(&o.Name, "id", "nerite", "the server's name in its metadata")
	g.choice(&s.compression, "grpc-infer-response-compression-level", "all but none gzip gRPC responses", "none", "low", "medium", "high")
	const ms = time.Millisecond
	g.duration(&o.GRPCKeepalive.Time, "grpc-keepalive-time", 2*time.Hour, ms, "milliseconds of silence before a ping")
	g.duration(&o.GRPCKeepalive.Timeout, "grpc-keepalive-timeout", 20*time.Second, ms, "milliseconds to wait for the answer to a ping")
	g.bool(&o.GRPCPings.PermitWithoutStream, "grpc-keepalive-permit-without-calls", false, "let clients ping without a call")
	g.duration(&o.GRPCPings.MinTime, "grpc-http2-min-recv-ping-interval-without-data", 5*time.Minute, ms, "fewest milliseconds between a client's pings")
	g.add("grpc-http2-max-ping-strikes", "int", "2", "2 drops a client that pings too often, and 0 never does", func(text string) error {
		if s.anyPings = text == "0"; text != "0" && text != "2" {
			return errors.New("only 2 and 0 are supported")
		}
		return nil
	})
	g.duration(&o.GRPCKeepalive.MaxConnectionAge, "grpc-max-connection-age", 0, ms, "milliseconds after which a client is asked to reconnect")
	g.duration(&o.GRPCKeepalive.MaxConnectionAgeGrace, "grpc-max-connection-age-grace", 0, ms, "milliseconds for its calls to finish then")
}

func (s *settings) declareSecurity(g group) {
	o := &s.options
	g.text(&s.tls.cert, "tls-cert", "", "a PEM certificate: TLS on every port")
	g.text(&s.tls.key, "tls-key", "", "its PEM key")
	g.text(&s.tls.clientCA, "tls-client-ca", "", "PEM authorities: clients need a certificate from one")
	g.text(&o.Security.TokenFile, "token-file", "", "a file with lines of 'infer TOKEN' and 'admin TOKEN'")
	g.list(&o.Security.Origins, "cors-origin", "the origin of a web page that may call the server, or *")
	g.bool(&o.Security.AllowRemoteOverrides, "allow-remote-overrides", false, "beyond loopback, let anybody load a model with a config or files")
	g.bool(&o.Security.AllowSharedMemory, "allow-client-shm", false, "let clients use system shared memory")
	g.list(&o.HTTP.Restrictions, "http-restricted-api", "AREA[,AREA]:KEY=VALUE: these areas need that header")
	g.list(&o.GRPC.Restrictions, "grpc-restricted-protocol", "the same for gRPC, with the header triton-grpc-protocol-KEY")
	g.bool(&s.useSSL, "grpc-use-ssl", false, "TLS on the gRPC port alone")
	g.bool(&s.useMutual, "grpc-use-ssl-mutual", false, "the same, and clients need a certificate")
	g.text(&s.grpcTLS.cert, "grpc-server-cert", "", "the PEM certificate for those two")
	g.text(&s.grpcTLS.key, "grpc-server-key", "", "its PEM key")
	g.text(&s.grpcTLS.clientCA, "grpc-root-cert", "", "the PEM authorities of clients")
}

func (s *settings) declareObservability(g group) {
	o := &s.options
	g.add("log-verbose", "int", "0", "above 0, log details", func(text string) error {
		level, err := strconv.ParseUint(text, 10, 32)
		if on, ok := parseBool(text); ok && on {
			level = 1
		} else if err != nil && !ok {
			return errors.New("expected a whole number from 0")
		}
		s.log.Verbose = uint32(level)
		return nil
	})
	g.bool(&s.log.Info, "log-info", true, "log at the info level")
	g.bool(&s.log.Warning, "log-warning", true, "log warnings")
	g.bool(&s.log.Error, "log-error", true, "log errors")
	g.choice(&s.log.Format, "log-format", "the log's format", "default", "ISO8601", "json")
	g.text(&s.log.File, "log-file", "", "log to this file instead of standard error")
	g.bool(&o.AccessLog, "access-log", false, "log every request")
	g.inverse(&o.NoCPUMetrics, "allow-cpu-metrics", "export the machine's CPU and memory use")
	g.inverse(&o.NoGPUMetrics, "allow-gpu-metrics", "export GPU metrics where NVML exists")
	g.bool(&o.Profiling, "pprof", false, "serve /debug/pprof/ on the metrics port")
	g.list(&s.traceConfig, "trace-config", "level=TIMESTAMPS, rate=N, count=N or opentelemetry,url=URL")
}

func (s *settings) declareLimits(g group) {
	l := &s.options.Limits
	*l = l.WithDefaults()
	limit(g, &l.RequestBytes, "max-request-bytes", "a request as it is sent")
	number(g, &l.DecompressedBytes, "max-decompressed-bytes", 0, 1, math.MaxInt64>>8, "a request after decompression (default --max-request-bytes)")
	l.DecompressedBytes = 0
	limit(g, &l.JSONDepth, "max-json-depth", "nesting in a JSON request")
	limit(g, &l.Tensors, "max-tensors", "inputs in a request, and outputs")
	limit(g, &l.TensorRank, "max-tensor-rank", "dimensions of an input")
	limit(g, &l.TensorElements, "max-tensor-elements", "elements of an input")
	number(g, &l.RequestMemory, "max-request-memory", 0, 1<<20, math.MaxInt64>>8,
		"bytes that all requests and their answers may hold; by default a quarter of the cgroup's limit, or else of the machine's memory")
	limit(g, &l.QueuedRequestsPerModel, "max-queued-requests-per-model", "requests that wait for one model")
	limit(g, &l.QueuedBytesPerModel, "max-queued-bytes-per-model", "their inputs' bytes")
	limit(g, &l.QueuedRequests, "max-queued-requests", "requests that wait for all models")
	limit(g, &l.QueuedBytes, "max-queued-bytes", "their inputs' bytes")
	limit(g, &l.Streams, "max-streams", "open gRPC and generate streams")
	limit(g, &l.Sequences, "max-sequences", "sequences of one model, with the backlog")
	g.duration(&l.HeaderTime, "header-timeout-secs", l.HeaderTime, time.Second, "time for HTTP headers or a gRPC handshake to arrive")
	g.duration(&l.BodyTime, "body-timeout-secs", l.BodyTime, time.Second, "time for an HTTP body or a gRPC message to arrive, and for an HTTP response to leave")
}
