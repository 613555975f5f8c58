package onnx

import (
	"context"
	"sync"
	"time"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/backend/onnx/internal/ort"
)

// overrunCheck is how often a busy instance looks for a run that was expected to be quick and is not.
const overrunCheck = 20 * time.Millisecond

// A canceller stops an instance's run once nobody waits for it. Watching the callers costs too
// much for a quick run, but the size of the inputs does not always tell: one number can make a Loop
// endless. So a timer that many runs share begins the watch for whichever it finds in progress.
type canceller struct {
	runner *ort.Runner

	mu      sync.Mutex         // Guards the fields below.
	batch   []*backend.Request // Nil between runs.
	run     int                // Counts the runs, so that a late cancellation cannot stop the next.
	watches []func() bool
	waiting int
	timer   *time.Timer
	armed   bool
}

// begin must be followed by end.
func (c *canceller) begin(batch []*backend.Request, heavy bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch c.batch = batch; {
	case heavy:
		c.watch()
	case c.armed:
	case c.timer == nil:
		c.armed, c.timer = true, time.AfterFunc(overrunCheck, c.check)
	default:
		c.armed = true
		c.timer.Reset(overrunCheck)
	}
}

func (c *canceller) check() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.armed = false; len(c.watches) == 0 {
		c.watch()
	}
}

func (c *canceller) watch() {
	run := c.run
	cancelled := func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.run != run {
			return
		}
		if c.waiting--; c.waiting == 0 {
			c.runner.Interrupt()
		}
	}
	c.waiting = len(c.batch)
	for _, r := range c.batch {
		c.watches = append(c.watches, context.AfterFunc(r.Context, cancelled))
	}
}

func (c *canceller) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, unwatch := range c.watches {
		unwatch()
	}
	if len(c.watches) > 0 && c.waiting == 0 {
		c.runner.Resume()
	}
	clear(c.watches)
	c.batch, c.watches = nil, c.watches[:0]
	c.run++
}
