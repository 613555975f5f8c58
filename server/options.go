package server

import (
	"cmp"
	"crypto/tls"
	"regexp"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/keepalive"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/memory"
)

// Options configures a Server. Every field but the first two has a useful zero value, and each
// has a flag of the nerite command, under which the manual describes it.
type Options struct {
	// Repositories are folders or s3:// addresses.
	Repositories []string
	// Backends are the only ones that the server knows.
	Backends []backend.Backend
	// Log may be nil for silence.
	Log *zap.Logger
	// Name is the server's in its metadata. The default is "nerite".
	Name string

	HTTP, GRPC, Metrics Listener
	// GRPCKeepalive says when the server pings and renews connections, and GRPCPings how often clients may ping.
	GRPCKeepalive keepalive.ServerParameters
	GRPCPings     keepalive.EnforcementPolicy
	// CompressGRPC gzips inference responses for clients that accept it.
	CompressGRPC bool

	Models   ModelOptions
	Security SecurityOptions
	Tracing  TracingOptions
	Limits   Limits

	// LenientReadiness reports the server as ready even while a model is not.
	LenientReadiness bool
	// DeadlineAdmission refuses at once a request that cannot meet its deadline.
	DeadlineAdmission bool
	AccessLog         bool
	// Profiling serves /debug/pprof/ on the metrics listener.
	Profiling bool
	// NoCPUMetrics and NoGPUMetrics leave out the figures of the machine.
	NoCPUMetrics, NoGPUMetrics bool
	// ShutdownDelay keeps serving for so long after readiness has turned false, so that load
	// balancers can notice.
	ShutdownDelay time.Duration
}

// A Listener is one port of the server.
type Listener struct {
	// Address is host:port, where port 0 picks a free one. If it is empty, the port stays closed.
	Address string
	// ReusePort lets other processes listen on the same port.
	ReusePort bool
	TLS       *tls.Config
	// Restrictions are written as for Triton: AREA[,AREA]:KEY=VALUE.
	Restrictions []string
	// ForwardHeaders picks the headers, in lower case, that become request parameters.
	ForwardHeaders *regexp.Regexp
}

// ModelOptions says which models are loaded, when and where.
type ModelOptions struct {
	// Explicit loads only the models in Load, and lets clients load and unload.
	Explicit bool
	// OnDemand loads only the models in Load, and any other at its first request.
	OnDemand bool
	// Load may hold "*" for every model.
	Load []string
	// IdleTime, if set, unloads a model that was loaded on demand and is not used for so long.
	IdleTime time.Duration
	// MaxMemory, if set, bounds the bytes of all models. Idle ones that were loaded on demand make room.
	MaxMemory int64
	// PollInterval, if set, follows changes in the repositories.
	PollInterval time.Duration
	// LoadTime, if set, fails a load that takes longer.
	LoadTime time.Duration
	// DrainTime bounds the wait for the requests of a model that is unloaded or replaced. The default is 30 seconds.
	DrainTime time.Duration
	// TolerateErrors starts the server even if some models fail to load.
	TolerateErrors bool
	// ConfigName prefers configs/NAME.pbtxt to config.pbtxt.
	ConfigName string
	// NoAutoComplete takes configs as they are written.
	NoAutoComplete bool
	// Device is "auto" (the default), "cpu" or "cuda".
	Device string
	// Parallel bounds how many models load at once, and Retries repeats a load that failed.
	Parallel, Retries int
	// CacheDir keeps the copies of s3:// repositories. The default is in the user's cache folder.
	CacheDir string
}

// SecurityOptions says who may do what.
type SecurityOptions struct {
	// TokenFile holds lines of `infer TOKEN` and `admin TOKEN`. It may change while the server runs.
	TokenFile string
	// Origins are those of the web pages that may call the server, or "*".
	Origins []string
	// AllowRemoteOverrides lets anybody load a model with a config or files, and so run code, on a
	// listener beyond loopback.
	AllowRemoteOverrides bool
	// AllowSharedMemory lets clients read and write the server's POSIX shared memory.
	AllowSharedMemory bool
}

// TracingOptions says where OpenTelemetry spans go and which requests get them.
type TracingOptions struct {
	// URL takes OTLP over HTTP. If it is empty, the OTEL_EXPORTER_OTLP_* variables decide.
	URL      string
	Resource map[string]string
	// Settings has the protocol's trace_level, trace_rate and trace_count.
	Settings map[string]string
	// These tune the exporter's queue.
	QueueSize, BatchSize int
	Delay                time.Duration
}

// Limits bounds what clients can make the server hold. A zero field takes its default.
type Limits struct {
	RequestBytes, DecompressedBytes int64
	// RequestMemory bounds what all requests and their answers hold together. The default is a
	// quarter of the cgroup's limit or, without one, of the machine's memory.
	RequestMemory int64
	JSONDepth     int
	// Tensors counts the inputs of a request, and its outputs.
	Tensors, TensorRank int
	TensorElements      int64

	QueuedRequestsPerModel, QueuedBytesPerModel int64
	QueuedRequests, QueuedBytes                 int64
	// Streams counts those of both protocols, and Sequences those of one model.
	Streams, Sequences int

	HeaderTime time.Duration
	// BodyTime bounds the reading of an HTTP body or a gRPC message, and the writing of an HTTP response or event.
	BodyTime time.Duration
}

// WithDefaults returns the limits with every zero replaced.
func (l Limits) WithDefaults() Limits {
	return Limits{
		RequestBytes: cmp.Or(l.RequestBytes, 512<<20), DecompressedBytes: cmp.Or(l.DecompressedBytes, l.RequestBytes, 512<<20),
		RequestMemory: cmp.Or(l.RequestMemory, memory.ReadLimit().Bytes/4, 1<<30),
		JSONDepth:     cmp.Or(l.JSONDepth, 100), Tensors: cmp.Or(l.Tensors, 1024),
		TensorRank: cmp.Or(l.TensorRank, 32), TensorElements: cmp.Or(l.TensorElements, 1<<30),
		QueuedRequestsPerModel: cmp.Or(l.QueuedRequestsPerModel, 16384), QueuedBytesPerModel: cmp.Or(l.QueuedBytesPerModel, 2<<30),
		QueuedRequests: cmp.Or(l.QueuedRequests, 65536), QueuedBytes: cmp.Or(l.QueuedBytes, 4<<30),
		Streams: cmp.Or(l.Streams, 10000), Sequences: cmp.Or(l.Sequences, 16384),
		HeaderTime: cmp.Or(l.HeaderTime, 30*time.Second), BodyTime: cmp.Or(l.BodyTime, 5*time.Minute),
	}
}
