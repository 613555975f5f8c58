package grpcapi

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/server/internal/service"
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

// RegisterService has a service's unary calls read by receiveOnly.
func (s *Server) RegisterService(description *grpc.ServiceDesc, implementation any) {
	own := *description
	own.Methods = slices.Clone(own.Methods)
	for i, method := range own.Methods {
		own.Methods[i].Handler = func(server any, ctx context.Context, decode func(any) error, around grpc.UnaryServerInterceptor) (any, error) {
			if w := wireOf(ctx); w != nil {
				decode = func(into any) error { return statusOf(s.receiveOnly(w, into)) }
			}
			return method.Handler(server, ctx, decode, around)
		}
	}
	s.Server.RegisterService(&own, implementation)
}

// receiveOnly reads the message of a call that has exactly one.
func (s *Server) receiveOnly(w wire, into any) error {
	return s.inTime(w, func() error {
		var head messageHead
		err := w.ReadMessageHeader(head[:])
		if errors.Is(err, io.EOF) {
			return backend.Errorf(backend.Internal, "the call has no request message; expected one")
		}
		if err == nil {
			err = s.receiveBody(w, head, into)
		}
		if err != nil {
			return err
		}
		if err = w.ReadMessageHeader(head[:]); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = backend.Errorf(backend.Internal, "the call has several request messages; expected one")
		}
		return err
	})
}

// A limitedStream reads its messages within the server's limits.
type limitedStream struct {
	grpc.ServerStream
	server *Server
	wire   wire
	many   bool // The client may send any number of messages.
}

func (l *limitedStream) RecvMsg(into any) error {
	if !l.many {
		return l.server.receiveOnly(l.wire, into)
	}
	var head messageHead
	if err := l.wire.ReadMessageHeader(head[:]); err != nil { // A stream may idle between messages.
		return err
	}
	return l.server.inTime(l.wire, func() error { return l.server.receiveBody(l.wire, head, into) })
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

func (s *Server) endLate(w wire) {
	_ = w.WriteStatus(status.Convert(statusOf(s.endpoint.Limits.TooSlow()))) // A client that has left needs no answer.
}

// A messageHead is a flag for compression, and the size.
type messageHead [5]byte

func (s *Server) receiveBody(w wire, head messageHead, into any) error {
	limits := &s.endpoint.Limits
	size := int64(binary.BigEndian.Uint32(head[1:]))
	if size > limits.RequestBytes {
		return limits.TooLarge()
	}
	if size > math.MaxInt32 {
		return backend.Errorf(backend.TooLarge, "the message has %d bytes; protobuf allows less than 2 GiB", size)
	}
	data, err := w.Read(int(size))
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return backend.Errorf(backend.Internal, "the call ended within a message of %d bytes", size)
	}
	if err != nil {
		return err
	}
	defer data.Free()
	if head[0] != 0 {
		if data, err = inflate(data, head[0], w.RecvCompress(), limits); err != nil {
			return err
		}
		defer data.Free()
	}
	if err := s.codec.Unmarshal(data, into); err != nil {
		return backend.Errorf(backend.Internal, "the request message is not valid: %w", err)
	}
	return nil
}

func inflate(data mem.BufferSlice, flag byte, name string, limits *service.Limits) (inflated mem.BufferSlice, err error) {
	compressor := encoding.GetCompressor(name)
	if flag != 1 || compressor == nil {
		return nil, backend.Errorf(backend.Internal,
			"the message has the compressed flag %d and the grpc-encoding %.40q; expected 0, or 1 with gzip or deflate", flag, name)
	}
	packed := data.Reader()
	defer packed.Close()
	reader, err := compressor.Decompress(packed)
	if err == nil {
		if closer, ok := reader.(io.Closer); ok {
			defer closer.Close()
		}
		inflated, err = mem.ReadAll(io.LimitReader(reader, limits.DecompressedBytes+1), mem.DefaultBufferPool())
	}
	if err != nil {
		err = backend.Errorf(backend.Internal, "cannot decompress the request message: %w", err)
	} else if int64(inflated.Len()) > limits.DecompressedBytes {
		err = limits.TooLargeInflated()
	}
	if err != nil {
		inflated.Free()
		return nil, err
	}
	return inflated, nil
}
