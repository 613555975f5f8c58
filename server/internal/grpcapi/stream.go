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
	"github.com/nerite-server/nerite/internal/budget"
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
	// sending ends the stream if its client stops reading while memory is short.
	sending *budget.Transfer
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
	st := &stream{ServerStream: transport, server: s, ctx: ctx, outbox: newOutbox(s.endpoint.Memory.Requests)}
	st.strict = strings.EqualFold(headerOf(ctx)("triton_grpc_error"), "true")
	defer st.outbox.close()
	if w := wireOf(ctx); w != nil {
		memory := s.endpoint.Memory.Requests
		st.sending = memory.Watch(func() { go endCall(w, memory.Stalled()) })
		defer st.sending.End()
	}
	go st.read() // Only this function's return can end its wait for a message.
	return st.write()
}

func (st *stream) read() {
	defer st.outbox.end()
	gate, memory := st.server.endpoint.Gate, &st.server.endpoint.Memory
	for st.ctx.Err() == nil {
		st.outbox.awaitRoom(memory.Window())
		a := &answer{stream: st, request: request{limits: &st.server.endpoint.Limits}}
		a.Permit = memory.Requests.NewPermit(st.ctx)
		err := st.RecvMsg(&a.request)
		if err == nil && gate.Guards(auth.Inference) { // The token may have been withdrawn.
			err = gate.Check(auth.Inference, headerOf(st.ctx))
		}
		if err != nil {
			if a.close(); !errors.Is(err, io.EOF) {
				st.outbox.fill(st.outbox.expect(true), outgoing{fatal: err})
			}
			return
		}
		err = st.server.bind(a.Permit, &a.request)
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
			if err := st.send(p); err != nil {
				for _, unsent := range messages[i+1:] {
					st.outbox.drop(unsent)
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

func (st *stream) send(p outgoing) error {
	if p.fatal != nil {
		return p.fatal
	}
	if p.lease != nil {
		p.lease.watch(st.server.connectionOf(st.ctx), st.sending)
	}
	st.sending.Expect()
	err := st.SendMsg(p.message)
	st.sending.Pause()
	st.outbox.budget.Add(-p.charge)
	return st.sending.Explain(err)
}

// An answer passes the responses of one request to the outbox.
type answer struct {
	request
	stream *stream
	slot   *slot
}

func (a *answer) close() {
	a.Close()
	a.Permit.Release()
}

func (a *answer) Send(response backend.Response) {
	if response.Final {
		defer a.close()
	}
	var p outgoing
	if a.stream.ctx.Err() == nil {
		response = a.Finish(response)
		a.stream.server.endpoint.CountRefusal(a.Model, response.Err)
		if response.Err != nil && a.stream.strict {
			p.fatal = statusOf(response.Err) // As a status it is not counted again.
		} else if !response.Empty() || a.slot != nil || a.EmptyFinal {
			if p.message, p.lease = encode(&a.Call, &response, true); p.lease == nil {
				p.charge = int64(mem.BufferSlice(p.message).Len())
				a.stream.outbox.budget.Add(p.charge)
			}
		}
	}
	if a.slot != nil {
		a.stream.outbox.fill(a.slot, p)
	} else {
		a.stream.outbox.put(p, response.Final)
	}
}
