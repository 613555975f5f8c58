package grpcapi

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/server/internal/auth"
)

// lingerTime is how long an idle stream stays open for another request when the server stops.
const lingerTime = time.Second

// A stream is one call of ModelStreamInfer. Its reader queues requests, and its writer sends
// what the models put in the outbox.
type stream struct {
	grpc.ServerStream
	server *Server
	ctx    context.Context
	outbox *outbox
	// strict ends the stream at the first error, with its status.
	strict bool
}

func (s *Server) stream(_ any, transport grpc.ServerStream) error {
	if err := s.endpoint.OpenStream(); err != nil {
		return err
	}
	defer s.endpoint.CloseStream()
	s.chooseCompression(transport.Context())
	ctx, cancel := context.WithCancel(transport.Context())
	defer cancel()
	st := &stream{ServerStream: transport, server: s, ctx: ctx, outbox: newOutbox()}
	st.strict = strings.EqualFold(headerOf(ctx)("triton_grpc_error"), "true")
	defer st.outbox.close()
	go st.read() // Only this function's return can end its wait for a message.
	return st.write()
}

func (st *stream) read() {
	defer st.outbox.end()
	gate := st.server.endpoint.Gate
	for st.ctx.Err() == nil {
		st.outbox.awaitRoom()
		a := &answer{stream: st, request: request{limits: &st.server.endpoint.Limits}}
		err := st.RecvMsg(&a.request)
		if err == nil && gate.Guards(auth.Inference) { // The token may have been withdrawn.
			err = gate.Check(auth.Inference, headerOf(st.ctx))
		}
		if err != nil {
			if a.Close(); !errors.Is(err, io.EOF) {
				st.outbox.fill(st.outbox.expect(true), outgoing{fatal: err})
			}
			return
		}
		err = st.server.bind(st.ctx, &a.request)
		a.slot = st.outbox.expect(a.Bound == nil || !a.Bound.Traits.Decoupled)
		if err == nil {
			err = a.Submit(a)
		}
		if err != nil {
			a.Send(backend.Response{Err: err, Final: true})
		}
	}
}

func (st *stream) write() error {
	var messages []outgoing
	var linger <-chan time.Time
	closing, bytes := st.server.closing, 0
	for {
		var idle, ended bool
		messages, idle, ended = st.outbox.take(messages, bytes)
		bytes = 0
		for i, p := range messages {
			bytes += mem.BufferSlice(p.message).Len()
			err := p.fatal
			if err == nil {
				err = st.SendMsg(p.message)
			}
			if err != nil {
				for _, unsent := range messages[i+1:] {
					mem.BufferSlice(unsent.message).Free()
				}
				return err
			}
		}
		if len(messages) > 0 {
			continue
		}
		if idle && ended {
			return nil
		}
		if linger = nil; idle && closing == nil {
			linger = time.After(lingerTime)
		}
		select {
		case <-st.outbox.changed:
		case <-closing:
			closing = nil
		case <-linger:
			if st.outbox.isIdle() {
				return backend.Errorf(backend.Unavailable, "the server is stopping")
			}
		case <-st.ctx.Done():
			return st.ctx.Err()
		}
	}
}

// An answer passes the responses of one request to the outbox.
type answer struct {
	request
	stream *stream
	slot   *slot
}

func (a *answer) Send(response backend.Response) {
	if response.Final {
		defer a.Close()
	}
	var p outgoing
	if a.stream.ctx.Err() == nil {
		response = a.Finish(response)
		if response.Err != nil && a.stream.strict {
			p.fatal = response.Err
		} else if !response.Empty() || a.slot != nil || a.EmptyFinal {
			p.message = encode(&a.Call, &response, true)
		}
	}
	if a.slot != nil {
		a.stream.outbox.fill(a.slot, p)
	} else {
		a.stream.outbox.put(p, response.Final)
	}
}
