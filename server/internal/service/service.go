// Package service is the v2 protocol without its encodings: what the gRPC and HTTP front ends
// both call. Control calls take and return the protocol's own messages.
package service

import (
	"context"
	"runtime"
	"strings"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/gpu"
	"github.com/nerite-server/nerite/internal/logging"
	"github.com/nerite-server/nerite/internal/tracing"
	pb "github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/repository"
	"github.com/nerite-server/nerite/server/internal/connections"
	"github.com/nerite-server/nerite/server/internal/shm"
)

// A Service is safe for concurrent use once its exported fields are set.
type Service struct {
	pb.UnimplementedGRPCInferenceServiceServer

	Name, Version   string
	Repository      *repository.Repository
	Tracer          *tracing.Tracer
	Log             *zap.Logger
	LogControl      *logging.Control
	Limits          Limits
	Memory          Memory
	Connections     *connections.Table
	StrictReadiness bool
	SharedMemory    bool
	AccessLog       bool
	// Stopping turns readiness false.
	Stopping atomic.Bool

	// Refusals is fed by CountRefusal.
	Refusals Refusals

	regions shm.Registry
	streams atomic.Int64
}

// ServerLive is true unless a fatal error has ruined a GPU for this process, which only a restart mends.
func (s *Service) ServerLive(context.Context, *pb.ServerLiveRequest) (*pb.ServerLiveResponse, error) {
	return &pb.ServerLiveResponse{Live: gpu.Fault() == nil}, nil
}

// ServerReady is true between start-up and shutdown, and if strict only while every model is.
func (s *Service) ServerReady(ctx context.Context, _ *pb.ServerReadyRequest) (*pb.ServerReadyResponse, error) {
	return &pb.ServerReadyResponse{Ready: !s.Stopping.Load() && s.Repository.Ready(ctx, s.StrictReadiness)}, nil
}

// ModelReady is false for a model that is unknown.
func (s *Service) ModelReady(ctx context.Context, in *pb.ModelReadyRequest) (*pb.ModelReadyResponse, error) {
	return &pb.ModelReadyResponse{Ready: s.Repository.ModelReady(ctx, in.GetName(), in.GetVersion()) == nil}, nil
}

// ServerMetadata lists the extensions that work as the server is set up.
func (s *Service) ServerMetadata(context.Context, *pb.ServerMetadataRequest) (*pb.ServerMetadataResponse, error) {
	extensions := []string{
		"classification", "sequence", "model_repository", "model_repository(unload_dependents)", "schedule_policy",
		"model_configuration", "binary_tensor_data", "parameters", "statistics", "trace", "logging", "generate",
	}
	if s.checkSharedMemory() == nil {
		extensions = append(extensions, "system_shared_memory")
	}
	return &pb.ServerMetadataResponse{Name: s.Name, Version: s.Version, Extensions: extensions}, nil
}

// ModelMetadata describes a served model.
func (s *Service) ModelMetadata(ctx context.Context, in *pb.ModelMetadataRequest) (*pb.ModelMetadataResponse, error) {
	m, err := s.Repository.Acquire(ctx, in.GetName(), in.GetVersion(), backend.Sequence{})
	if err != nil {
		return nil, err
	}
	defer m.Release()
	metadata := m.Metadata()
	if metadata.Versions = []string{m.VersionName}; in.GetVersion() == "" {
		metadata.Versions = s.Repository.Versions(m.Name)
	}
	return metadata, nil
}

// ModelConfig returns a served model's completed config.
func (s *Service) ModelConfig(ctx context.Context, in *pb.ModelConfigRequest) (*pb.ModelConfigResponse, error) {
	m, err := s.Repository.Acquire(ctx, in.GetName(), in.GetVersion(), backend.Sequence{})
	if err != nil {
		return nil, err
	}
	defer m.Release()
	return &pb.ModelConfigResponse{Config: m.Config}, nil
}

// ModelStatistics covers one version, one model or all models.
func (s *Service) ModelStatistics(ctx context.Context, in *pb.ModelStatisticsRequest) (*pb.ModelStatisticsResponse, error) {
	all, err := s.Repository.Statistics(ctx, in.GetName(), in.GetVersion())
	return &pb.ModelStatisticsResponse{ModelStats: all}, err
}

func checkRepositoryName(name string) error {
	if name != "" {
		return backend.Errorf(backend.Unsupported, "'repository_name' specification is not supported; leave it empty, since model names are unique")
	}
	return nil
}

// RepositoryIndex lists the models of every repository.
func (s *Service) RepositoryIndex(ctx context.Context, in *pb.RepositoryIndexRequest) (*pb.RepositoryIndexResponse, error) {
	if err := checkRepositoryName(in.GetRepositoryName()); err != nil {
		return nil, err
	}
	index, err := s.Repository.Index(ctx, in.GetReady())
	out := &pb.RepositoryIndexResponse{}
	for _, line := range index {
		out.Models = append(out.Models, &pb.RepositoryIndexResponse_ModelIndex{
			Name: line.Name, Version: line.Version, State: line.State, Reason: ValidText(line.Reason),
		})
	}
	return out, err
}

// CheckOverride refuses a load with a config or files, which runs the sender's code, unless the
// sender is trusted.
func CheckOverride(in *pb.RepositoryModelLoadRequest, trusted bool) error {
	if len(in.GetParameters()) > 0 && !trusted {
		return backend.Errorf(backend.PermissionDenied, "loading with a config or files can run code, and this server "+
			"listens beyond loopback; give it --token-file and send an admin token, or give it --allow-remote-overrides")
	}
	return nil
}

// RepositoryModelLoad returns when the model serves. The front end has called CheckOverride.
func (s *Service) RepositoryModelLoad(ctx context.Context, in *pb.RepositoryModelLoadRequest) (*pb.RepositoryModelLoadResponse, error) {
	if err := checkRepositoryName(in.GetRepositoryName()); err != nil {
		return nil, err
	}
	override := backend.Override{Files: map[string][]byte{}}
	for key, value := range in.GetParameters() {
		path, isFile := strings.CutPrefix(key, "file:")
		content, isBytes := value.GetParameterChoice().(*pb.ModelRepositoryParameter_BytesParam)
		text, isText := value.GetParameterChoice().(*pb.ModelRepositoryParameter_StringParam)
		switch {
		case isFile && isBytes:
			override.Files[path] = content.BytesParam
		case key == "config" && isText:
			override.Config = text.StringParam
		default:
			return nil, invalid(`unexpected load parameter %q; expected "config" with JSON in a string, or "file:PATH" with bytes`, key)
		}
	}
	return &pb.RepositoryModelLoadResponse{}, s.Repository.Load(ctx, in.GetModelName(), override)
}

// RepositoryModelUnload returns while the model drains.
func (s *Service) RepositoryModelUnload(_ context.Context, in *pb.RepositoryModelUnloadRequest) (*pb.RepositoryModelUnloadResponse, error) {
	if err := checkRepositoryName(in.GetRepositoryName()); err != nil {
		return nil, err
	}
	for key, value := range in.GetParameters() {
		if _, isBool := value.GetParameterChoice().(*pb.ModelRepositoryParameter_BoolParam); key != "unload_dependents" || !isBool {
			return nil, invalid(`unexpected unload parameter %q; expected "unload_dependents" with true or false`, key)
		}
	}
	dependents := in.GetParameters()["unload_dependents"].GetBoolParam()
	return &pb.RepositoryModelUnloadResponse{}, s.Repository.Unload(in.GetModelName(), dependents)
}

// OpenStream counts a stream against the limit. Unless it fails, CloseStream must follow.
func (s *Service) OpenStream() error {
	open := s.streams.Add(1)
	if open <= int64(min(s.Limits.Streams, s.Memory.Peers())) {
		return nil
	}
	if s.CloseStream(); open > int64(s.Limits.Streams) {
		return backend.Errorf(backend.Unavailable, "too many open streams: this one is past --max-streams=%d", s.Limits.Streams)
	}
	return backend.Errorf(backend.Unavailable, "too many open streams: --max-request-memory=%d leaves room for %d", s.Memory.Requests.Limit(), s.Memory.Peers())
}

// CloseStream follows OpenStream.
func (s *Service) CloseStream() { s.streams.Add(-1) }

func (s *Service) checkSharedMemory() error {
	switch {
	case !s.SharedMemory:
		return invalid("Client shared memory is disabled; start the server with --allow-client-shm=true")
	case runtime.GOOS != "linux":
		return backend.Errorf(backend.Unsupported, "system shared memory works on Linux only; send tensors in the request")
	}
	return nil
}
