// Package grpcapi serves the v2 protocol over gRPC.
package grpcapi

import (
	"context"
	"math"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/budget"
	"github.com/nerite-server/nerite/internal/tracing"
	pb "github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/server/internal/auth"
	"github.com/nerite-server/nerite/server/internal/service"
)

// idKey is the metadata of a request's id.
const idKey = "x-request-id"

// trailers saves a map for each call. gRPC copies the one that it is given.
var trailers = sync.Pool{New: func() any { return metadata.MD{idKey: {""}} }}

// areas has every method. One that is missing takes the highest right.
var areas = map[string]auth.Area{
	"ServerLive": auth.Health, "ServerReady": auth.Health, "ModelReady": auth.Health,
	"Check": auth.Health, "List": auth.Health, "Watch": auth.Health,
	"ServerMetadata": auth.Metadata, "ModelMetadata": auth.Metadata, "ServerReflectionInfo": auth.Metadata,
	"ModelInfer": auth.Inference, "ModelStreamInfer": auth.Inference,
	"ModelConfig": auth.Config, "ModelStatistics": auth.Statistics,
	"RepositoryIndex": auth.Index, "RepositoryModelLoad": auth.Repository, "RepositoryModelUnload": auth.Repository,
	"SystemSharedMemoryStatus": auth.SharedMemory, "CudaSharedMemoryStatus": auth.SharedMemory,
	"SystemSharedMemoryRegister": auth.SharedMemory, "CudaSharedMemoryRegister": auth.SharedMemory,
	"SystemSharedMemoryUnregister": auth.SharedMemory, "CudaSharedMemoryUnregister": auth.SharedMemory,
	"TraceSetting": auth.Trace, "LogSettings": auth.Logging,
}

func areaOf(fullMethod string) auth.Area {
	if area, ok := areas[path.Base(fullMethod)]; ok {
		return area
	}
	return auth.Repository
}

// A Server is a gRPC server with the inference, health and reflection services.
type Server struct {
	*grpc.Server
	endpoint *service.Endpoint
	codec    codec
	watch    watch
	compress bool
	closing  chan struct{}
}

// New returns a Server. With compress, it gzips inference responses for clients that accept that.
func New(endpoint *service.Endpoint, compress bool, options ...grpc.ServerOption) *Server {
	s := &Server{endpoint: endpoint, codec: codec{encoding.GetCodecV2("proto")}, compress: compress, closing: make(chan struct{})}
	s.watch.limit, s.watch.expire = endpoint.Limits.BodyTime, s.endLate
	s.Server = grpc.NewServer(append([]grpc.ServerOption{
		grpc.ForceServerCodecV2(s.codec),
		// This holds only where there is no wire, and gRPC reads the messages itself.
		grpc.MaxRecvMsgSize(int(min(endpoint.Limits.RequestBytes, endpoint.Limits.DecompressedBytes, math.MaxInt32))),
		// Workers keep their grown stacks, and fixed windows save the pings that would size them.
		grpc.NumStreamWorkers(uint32(64 * runtime.GOMAXPROCS(0))),
		grpc.StaticStreamWindowSize(int32(endpoint.Memory.Window())), grpc.StaticConnWindowSize(16 << 20),
		grpc.MaxHeaderListSize(uint32(endpoint.Memory.HeaderBytes())),
		grpc.UnaryInterceptor(s.aroundUnary), grpc.StreamInterceptor(s.aroundStream),
		grpc.InTapHandle(s.admit),
	}, options...)...)

	description := pb.GRPCInferenceService_ServiceDesc
	description.Methods, description.Streams = slices.Clone(description.Methods), slices.Clone(description.Streams)
	infer := slices.IndexFunc(description.Methods, func(m grpc.MethodDesc) bool { return m.MethodName == "ModelInfer" })
	description.Methods[infer].Handler = s.infer
	description.Streams[0].Handler = s.stream
	s.RegisterService(&description, endpoint.Service)
	grpc_health_v1.RegisterHealthServer(s, health{server: s})
	reflection.Register(s)
	return s
}

// Shutdown takes no more calls, and waits for the running ones until the context ends.
func (s *Server) Shutdown(ctx context.Context) {
	defer s.watch.stop()
	close(s.closing)
	stopped := make(chan struct{})
	go func() {
		s.GracefulStop()
		close(stopped)
	}()
	select {
	case <-stopped:
	case <-ctx.Done():
		s.Stop()
	}
}

func headerOf(ctx context.Context) func(string) string {
	return func(key string) string { return strings.Join(metadata.ValueFromIncomingContext(ctx, key), ",") }
}

// admit gives a call its record, and checks credentials before any of its body is read.
func (s *Server) admit(ctx context.Context, info *tap.Info) (context.Context, error) {
	id := ""
	if ids := info.Header[idKey]; len(ids) > 0 {
		id = ids[0]
	}
	ctx = tracing.NewRequest(ctx, id)
	area := areaOf(info.FullMethodName)
	if !s.endpoint.Gate.Guards(area) {
		return ctx, nil
	}
	err := s.endpoint.Gate.Check(area, func(key string) string { return strings.Join(info.Header.Get(key), ",") })
	if err != nil {
		return ctx, s.finish(ctx, info.FullMethodName, "", time.Now(), err)
	}
	return ctx, nil
}

func statusOf(err error) error {
	if _, isStatus := err.(interface{ GRPCStatus() *status.Status }); err == nil || isStatus { // A status inside a model's error is not ours.
		return err
	}
	_, code := service.Status(err)
	return status.Error(code, service.Message(err))
}

// finish turns a call's error into a status, sends its id, and counts and logs it.
func (s *Server) finish(ctx context.Context, method, model string, start time.Time, err error) error {
	if err != nil && areaOf(method) == auth.Inference {
		s.endpoint.CountRefusal(model, err)
	}
	id := tracing.From(ctx).ID()
	// A header would keep clients from retrying a refused call. This fails for one that admit turned away.
	trailer := trailers.Get().(metadata.MD)
	trailer[idKey][0] = id
	_ = grpc.SetTrailer(ctx, trailer)
	trailers.Put(trailer)
	err = statusOf(err)
	if s.endpoint.AccessLog {
		address := ""
		if client, ok := peer.FromContext(ctx); ok {
			address = client.Addr.String()
		}
		s.endpoint.LogAccess("grpc", id, address, method, model, status.Code(err).String(), start)
	}
	return err
}

func (s *Server) aroundUnary(ctx context.Context, in any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (out any, err error) {
	start := time.Now()
	if load, ok := in.(*pb.RepositoryModelLoadRequest); ok {
		err = service.CheckOverride(load, s.endpoint.Trusted)
	}
	if err == nil {
		out, err = handler(ctx, in)
	}
	return out, s.finish(ctx, info.FullMethod, "", start, err)
}

func (s *Server) aroundStream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	start := time.Now()
	tracing.From(stream.Context()).ID() // It is the stream's, and none of its messages'.
	area := areaOf(info.FullMethod)
	if w := wireOf(stream.Context()); w != nil {
		stream = &limitedStream{stream, s, w, area, info.IsClientStream}
	}
	conn, err := s.occupy(stream.Context(), area)
	if err == nil {
		defer conn.End()
		err = handler(server, stream)
	}
	return s.finish(stream.Context(), info.FullMethod, "", start, err)
}

// bind prepares a decoded request.
func (s *Server) bind(ctx context.Context, r *request) error {
	if r.err != nil {
		return r.err
	}
	if s.endpoint.Forward != nil {
		headers, _ := metadata.FromIncomingContext(ctx)
		if err := s.endpoint.ForwardHeaders(&r.Call, headers); err != nil {
			return err
		}
	}
	return s.endpoint.Bind(ctx, &r.Call, headerOf(ctx))
}

func (s *Server) chooseCompression(ctx context.Context) {
	if s.compress {
		_ = grpc.SetSendCompressor(ctx, "gzip") // It fails for a client that does not accept gzip.
	}
}

func (s *Server) infer(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) { //nolint:revive // gRPC fixes the order.
	var start time.Time
	if s.endpoint.AccessLog {
		start = time.Now()
	}
	r := &request{limits: &s.endpoint.Limits}
	r.Permit = budget.From(ctx)
	defer r.Close()
	var message encoded
	err := decode(r)
	if err == nil {
		err = s.bind(ctx, r)
	}
	if err == nil {
		s.chooseCompression(ctx)
		err = r.Await(func(response *backend.Response) error {
			var leased *lease
			if message, leased = encode(&r.Call, response, false); leased != nil {
				leased.watch(s.connectionOf(ctx), nil)
			}
			return nil
		})
	}
	return message, s.finish(ctx, pb.GRPCInferenceService_ModelInfer_FullMethodName, r.Model, start, err)
}
