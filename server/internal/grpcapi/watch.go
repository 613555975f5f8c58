package grpcapi

import (
	"container/list"
	"sync"
	"time"
)

// A watch ends the reads that take too long. It has one timer for them all, because setting one
// wakes another thread, which would cost a small request a tenth of its time.
type watch struct {
	limit  time.Duration
	expire func(wire)

	mu sync.Mutex // Guards the fields below.
	// reads is in the order of starting, and so of expiry.
	reads list.List
	timer *time.Timer // Nil unless it is set.
}

type read struct {
	wire    wire
	expires time.Time
	expired bool
}

// begin is followed by end.
func (w *watch) begin(call wire) *list.Element {
	r := &read{wire: call, expires: time.Now().Add(w.limit)}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer == nil {
		w.timer = time.AfterFunc(w.limit, w.sweep)
	}
	return w.reads.PushBack(r)
}

// end reports whether the read was in time.
func (w *watch) end(begun *list.Element) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.reads.Remove(begun).(*read).expired
}

// stop lets go of a server that takes no more calls.
func (w *watch) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Stop()
	}
}

func (w *watch) sweep() {
	var late []wire
	w.mu.Lock()
	for w.timer = nil; w.timer == nil && w.reads.Len() > 0; {
		r := w.reads.Front().Value.(*read)
		if left := time.Until(r.expires); left > 0 {
			w.timer = time.AfterFunc(left, w.sweep)
		} else {
			r.expired, late = true, append(late, r.wire)
			w.reads.Remove(w.reads.Front())
		}
	}
	w.mu.Unlock()
	for _, call := range late {
		w.expire(call)
	}
}
