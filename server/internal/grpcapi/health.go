package grpcapi

import (
	"context"
	"time"

	v1 "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/nerite-server/nerite/backend"
	pb "github.com/nerite-server/nerite/proto/inference"
)

// health is gRPC's standard health service, which reports the server's readiness.
type health struct {
	v1.UnimplementedHealthServer
	server *Server
}

func (h health) Check(ctx context.Context, in *v1.HealthCheckRequest) (*v1.HealthCheckResponse, error) {
	if name, own := in.GetService(), pb.GRPCInferenceService_ServiceDesc.ServiceName; name != "" && name != own {
		return nil, backend.Errorf(backend.NotFound, "unknown service %q; expected %s or none", name, own)
	}
	ready, err := h.server.endpoint.ServerReady(ctx, nil)
	if ready.GetReady() {
		return &v1.HealthCheckResponse{Status: v1.HealthCheckResponse_SERVING}, nil
	}
	return &v1.HealthCheckResponse{Status: v1.HealthCheckResponse_NOT_SERVING}, err
}

func (h health) Watch(in *v1.HealthCheckRequest, stream v1.Health_WatchServer) error {
	told := v1.HealthCheckResponse_UNKNOWN
	for closing := false; ; {
		now, err := h.Check(stream.Context(), in)
		if err != nil {
			now = &v1.HealthCheckResponse{Status: v1.HealthCheckResponse_SERVICE_UNKNOWN}
		}
		if now.GetStatus() != told {
			if err := stream.Send(now); err != nil {
				return err
			}
		}
		if told = now.GetStatus(); closing {
			return nil
		}
		select {
		case <-time.After(time.Second):
		case <-h.server.closing:
			closing = true
		case <-stream.Context().Done():
			return stream.Context().Err()
		}
	}
}
