package grpcapi

import (
	"sync"

	"google.golang.org/grpc/mem"

	"github.com/nerite-server/nerite/internal/budget"
)

// How far a stream may run ahead of its client.
const (
	maxOpenRequests  = 4096
	maxReadyMessages = 256
	maxReadyBytes    = 1 << 20
)

// An outgoing is a message to send or, in its place, the error that ends the stream.
type outgoing struct {
	message encoded
	lease   *lease
	// charge is what the outbox counts in the budget, for a message without a lease.
	charge int64
	fatal  error
}

// A slot keeps the place of an ordinary model's answer.
type slot struct {
	outgoing
	filled bool
}

// An outbox holds what a stream has yet to send. Answers with a slot leave in the order of their
// slots, and others as they come.
type outbox struct {
	changed chan struct{} // Tells the writer to look again.
	budget  *budget.Budget

	mu     sync.Mutex // Guards the fields below.
	room   sync.Cond
	ready  []outgoing
	bytes  int // Of the ready messages and of those being written.
	slots  []*slot
	open   int // Requests whose last message is not ready yet.
	ended  bool
	closed bool
}

func newOutbox(memory *budget.Budget) *outbox {
	o := &outbox{changed: make(chan struct{}, 1), budget: memory}
	o.room.L = &o.mu
	return o
}

func (o *outbox) notify() {
	select {
	case o.changed <- struct{}{}:
	default:
	}
}

func (o *outbox) full() bool {
	return !o.closed && (len(o.ready) >= maxReadyMessages || o.bytes >= maxReadyBytes)
}

// awaitRoom holds the reader back while the client is behind. Meanwhile the transport gathers up to
// a window of further requests, which is counted.
func (o *outbox) awaitRoom(window int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.full() || !o.closed && o.open >= maxOpenRequests {
		o.budget.Add(window)
		o.room.Wait()
		o.budget.Add(-window)
	}
}

// expect counts a request, and returns its slot if its answer is to be kept in order.
func (o *outbox) expect(ordered bool) (s *slot) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.open++; ordered {
		s = &slot{}
		o.slots = append(o.slots, s)
	}
	return s
}

// drop frees a message that will not be sent.
func (o *outbox) drop(p outgoing) {
	mem.BufferSlice(p.message).Free()
	o.budget.Add(-p.charge)
}

func (o *outbox) push(p outgoing) {
	if o.closed {
		o.drop(p)
	} else if p.message != nil || p.fatal != nil {
		o.ready = append(o.ready, p)
		o.bytes += mem.BufferSlice(p.message).Len()
	}
}

// put adds a message of a request without a slot. Unless it is the last, it waits for room.
func (o *outbox) put(p outgoing, last bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for !last && o.full() {
		o.room.Wait()
	}
	if o.push(p); last {
		o.open--
	}
	o.notify()
}

// fill never waits.
func (o *outbox) fill(s *slot, p outgoing) {
	o.mu.Lock()
	defer o.mu.Unlock()
	s.outgoing, s.filled = p, true
	for len(o.slots) > 0 && o.slots[0].filled {
		o.push(o.slots[0].outgoing)
		o.slots[0], o.slots = nil, o.slots[1:]
		o.open--
		o.notify()
	}
}

// end says that no more requests will come.
func (o *outbox) end() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.ended = true
	o.notify()
}

// take swaps what was written for what is ready. It also says whether no answer is to come, and
// whether no request is.
func (o *outbox) take(written []outgoing, bytes int) (ready []outgoing, idle, ended bool) {
	clear(written)
	o.mu.Lock()
	defer o.mu.Unlock()
	ready, o.ready = o.ready, written[:0]
	o.bytes -= bytes
	o.room.Broadcast()
	return ready, o.open == 0, o.ended
}

// close drops whatever is put from now on.
func (o *outbox) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	for _, p := range o.ready {
		o.push(p)
	}
	o.ready = nil
	o.room.Broadcast()
}

func (o *outbox) isIdle() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.open == 0 && len(o.ready) == 0
}
