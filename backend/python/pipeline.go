package python

import (
	"sync"
	"time"

	"github.com/nerite-server/nerite/backend"
)

// Waking a worker costs more than a small model's execute, so a quick one is sent a few batches
// ahead. It still runs them one by one.
const (
	batchesAhead = 8
	quickBatch   = 5 * time.Millisecond
)

// A pipeline counts the batches that a worker was sent and those that it has finished. The worker's mu guards it.
type pipeline struct {
	sent, done uint64
	room       sync.Cond // Broadcast when done grows.
	// since is when the worker last began a batch after a pause, or finished one.
	since time.Time
	quick bool
	// limit fires when the worker has batches, and finishes none in the model's time limit.
	limit *time.Timer
}

// runsAhead reports whether nothing is lost when requests leave the queue early: no other
// instance could take them, no scheduler could merge or reorder them, and no stream holds them up.
func (m *model) runsAhead() bool {
	return m.instances.Load() == 1 && m.spec.Config.GetSchedulingChoice() == nil && !m.traits().Decoupled
}

// beginBatch counts a batch as sent. The caller holds w.mu.
func (w *worker) beginBatch(now time.Time) {
	if w.pipeline.sent++; w.pipeline.sent == w.pipeline.done+1 {
		w.restartClock(now)
	}
}

func (w *worker) endBatches(count uint64) {
	now := time.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pipeline.done, w.pipeline.quick = min(w.pipeline.done+count, w.pipeline.sent), now.Sub(w.pipeline.since) < quickBatch
	w.restartClock(now)
	w.pipeline.room.Broadcast()
}

// restartClock starts the execution time limit anew. The caller holds w.mu.
func (w *worker) restartClock(now time.Time) {
	w.pipeline.since = now
	if w.pipeline.limit != nil {
		w.pipeline.limit.Stop()
	}
	if w.model.limit > 0 && w.pipeline.done < w.pipeline.sent {
		w.pipeline.limit = time.AfterFunc(w.model.limit, w.killAtTimeLimit)
	}
}

// awaitRoom returns when the worker may be sent another batch. The server looks for deadlocks
// among the requests that are still in Execute, so one that holds its caller must not go ahead.
func (w *worker) awaitRoom(ahead bool) {
	ahead = ahead && w.model.runsAhead()
	w.mu.Lock()
	defer w.mu.Unlock()
	for {
		busy := int(w.pipeline.sent - w.pipeline.done)
		if busy < w.model.inFlight || ahead && w.pipeline.quick && busy < batchesAhead {
			return
		}
		w.pipeline.room.Wait()
	}
}

// killAtTimeLimit ends a worker that is past the execution time limit, and logs where it was.
func (w *worker) killAtTimeLimit() {
	w.process.dumpStacks()
	time.Sleep(50 * time.Millisecond) // The worker needs a moment to print them.
	w.kill(backend.Errorf(backend.DeadlineExceeded, "was stopped at its execution time limit of %v", w.model.limit))
}

func (w *worker) isExecuting() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.pipeline.done < w.pipeline.sent
}
