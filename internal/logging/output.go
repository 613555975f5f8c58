package logging

import (
	"bytes"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// backlogBytes is how far the writers may run ahead of the reader.
	backlogBytes = 1 << 20
	// flushTime is how long Sync waits for a reader that has stalled.
	flushTime = time.Second
)

// An Output stands before a file, a pipe or a terminal, so that a reader who stalls or leaves holds
// up no writer. It drops what does not fit in its backlog, and what cannot be written.
type Output struct {
	target  io.Writer
	dropped atomic.Uint64

	mu      sync.Mutex // Guards the fields below.
	backlog []byte
	// drained is closed when the backlog has been written. It is nil unless a goroutine is writing.
	drained chan struct{}
}

// NewOutput returns an Output that writes to target.
func NewOutput(target io.Writer) *Output { return &Output{target: target} }

// Write takes or drops all of text. It never waits or fails.
func (o *Output) Write(text []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.backlog)+len(text) > backlogBytes {
		o.drop(text)
		return len(text), nil
	}
	if o.backlog = append(o.backlog, text...); o.drained == nil {
		o.drained = make(chan struct{})
		go o.drain()
	}
	return len(text), nil
}

func (o *Output) drop(text []byte) { o.dropped.Add(uint64(bytes.Count(text, []byte("\n")))) }

func (o *Output) drain() {
	for text := o.swap(nil); text != nil; text = o.swap(text) {
		if n, err := o.target.Write(text); err != nil {
			o.drop(text[n:])
		}
	}
}

// swap returns the backlog, and reuses the memory of what was written. It returns nil at the end.
func (o *Output) swap(written []byte) (next []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if next, o.backlog = o.backlog, written[:0]; len(next) > 0 {
		return next
	}
	close(o.drained)
	o.drained = nil
	return nil
}

// Sync waits until the backlog has been written, but for no more than a second.
func (o *Output) Sync() error {
	o.mu.Lock()
	drained := o.drained
	o.mu.Unlock()
	if drained == nil {
		return nil
	}
	select {
	case <-drained:
		return nil
	case <-time.After(flushTime):
		return errors.New("the reader of the output has stalled")
	}
}
