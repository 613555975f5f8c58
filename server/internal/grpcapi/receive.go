package grpcapi

import (
	"context"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/nerite-server/nerite/server/internal/auth"
	"github.com/nerite-server/nerite/server/internal/connections"
)

// A wire is one call as gRPC's transport has it. gRPC's own reading has no time limit, one limit
// for the size before and after decompression, and a refusal that cannot be reworded, so messages
// are read here. These methods are no part of gRPC's API: with a version that lacks them, as an
// embedding program may have, its own reading is used.
type wire interface {
	ReadMessageHeader([]byte) error
	Read(size int) (mem.BufferSlice, error)
	RecvCompress() string
	WriteStatus(*status.Status) error
}

func wireOf(ctx context.Context) wire {
	w, _ := grpc.ServerTransportStreamFromContext(ctx).(wire)
	return w
}

// RegisterService has a service's unary calls admitted to a budget, and read by receiveOnly.
func (s *Server) RegisterService(description *grpc.ServiceDesc, implementation any) {
	own := *description
	own.Methods = slices.Clone(own.Methods)
	for i, method := range own.Methods {
		area := areaOf(method.MethodName)
		own.Methods[i].Handler = func(server any, ctx context.Context, decode func(any) error, around grpc.UnaryServerInterceptor) (any, error) {
			in := intake{server: s, wire: wireOf(ctx), area: area, permit: s.endpoint.Memory.For(area, 0, false).NewPermit(ctx)}
			defer in.release()
			end, refusal := s.occupy(ctx, area)
			defer end.End()
			if in.wire != nil || refusal != nil {
				decode = func(into any) error {
					if refusal != nil {
						return refusal
					}
					return in.receiveOnly(into)
				}
			}
			out, err := method.Handler(server, in.permit, decode, around)
			return out, statusOf(err) // A generated handler returns the error of decode as it is.
		}
	}
	s.Server.RegisterService(&own, implementation)
}

func (s *Server) connectionOf(ctx context.Context) *connections.Conn {
	if client, ok := peer.FromContext(ctx); ok {
		return s.endpoint.Connections.Find(client.Addr)
	}
	return nil
}

// occupy keeps a call's connection from being closed as idle, until the End of what it returns.
func (s *Server) occupy(ctx context.Context, area auth.Area) (*connections.Conn, error) {
	conn := s.connectionOf(ctx)
	if area == auth.Health {
		conn.Touch()
		return nil, nil
	}
	if err := conn.Begin(); err != nil {
		return nil, err
	}
	return conn, nil
}

// A limitedStream reads its messages within the server's limits.
type limitedStream struct {
	grpc.ServerStream
	server *Server
	wire   wire
	area   auth.Area
	many   bool // The client may send any number of messages.
}

func (l *limitedStream) RecvMsg(into any) error {
	in := intake{server: l.server, wire: l.wire, area: l.area}
	if r, ok := into.(*request); ok {
		in.permit = r.Permit
	} else {
		in.permit = l.server.endpoint.Memory.For(l.area, 0, false).NewPermit(l.Context())
		defer in.release()
	}
	if !l.many {
		return in.receiveOnly(into)
	}
	return in.receiveNext(into)
}

// inTime ends the call if read does not return within the limit, which interrupts read.
func (s *Server) inTime(w wire, read func() error) error {
	begun := s.watch.begin(w)
	err := read()
	if !s.watch.end(begun) {
		return s.endpoint.Limits.TooSlow()
	}
	return err
}

func (s *Server) endLate(w wire) { endCall(w, s.endpoint.Limits.TooSlow()) }

// endCall interrupts a call's reads and writes.
func endCall(w wire, reason error) {
	_ = w.WriteStatus(status.Convert(statusOf(reason))) // A client that has left needs no answer.
}
