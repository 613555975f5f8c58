package python

import (
	"context"
	"os"
	"sync"
)

// A channel carries frames to a worker. It reports no errors: a write fails only when the worker
// is gone, which the reading side sees too.
type channel struct {
	file    *os.File
	writing sync.Mutex // Keeps packets whole.
	wake    chan struct{}

	mu     sync.Mutex // Guards the fields below.
	posted packet
	closed bool
}

func newChannel(file *os.File) *channel {
	return &channel{file: file, wake: make(chan struct{}, 1)}
}

// write sends and resets the packet. It blocks while the worker does not read.
func (c *channel) write(p *packet) {
	defer p.reset()
	c.writing.Lock()
	defer c.writing.Unlock()
	var few [4][]byte
	for _, piece := range p.pieces(few[:0]) {
		if _, err := c.file.Write(piece); err != nil {
			return
		}
	}
}

// post queues a frame without blocking, and returns its size.
func (c *channel) post(f *frame) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return 0
	}
	select {
	case c.wake <- struct{}{}:
	default:
	}
	return c.posted.add(f)
}

var packets = sync.Pool{New: func() any { return new(packet) }}

// answer sends the one frame that the worker is waiting for. If that is small, it fits in the
// socket's buffer, and is written at once instead of by the flush goroutine.
func (c *channel) answer(f *frame) {
	p := packets.Get().(*packet)
	defer packets.Put(p)
	if p.add(f) <= largeTensor {
		c.write(p)
		return
	}
	p.reset()
	c.post(f)
}

// flush writes what is posted until the context ends.
func (c *channel) flush(ctx context.Context) {
	var taken packet
	for {
		select {
		case <-c.wake:
			c.mu.Lock()
			taken, c.posted = c.posted, taken
			c.mu.Unlock()
			c.write(&taken)
		case <-ctx.Done():
			c.mu.Lock()
			defer c.mu.Unlock()
			c.closed = true
			c.posted.reset()
			return
		}
	}
}
