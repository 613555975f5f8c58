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

// pace follows a worker's way through its batches. The worker's mu guards it.
type pace struct {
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
	return m.instances.Load() == 1 && m.spec.Config.GetSchedulingChoice() == nil && !m.decoupled()
}

// beginBatch needs w.mu.
func (w *worker) beginBatch(now time.Time) {
	if w.pace.sent++; w.pace.sent == w.pace.done+1 {
		w.restartClock(now)
	}
}

func (w *worker) endBatches(count uint64) {
	now := time.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pace.done, w.pace.quick = min(w.pace.done+count, w.pace.sent), now.Sub(w.pace.since) < quickBatch
	w.restartClock(now)
	w.pace.room.Broadcast()
}

// restartClock needs w.mu.
func (w *worker) restartClock(now time.Time) {
	w.pace.since = now
	if w.pace.limit != nil {
		w.pace.limit.Stop()
	}
	if w.model.limit > 0 && w.pace.done < w.pace.sent {
		w.pace.limit = time.AfterFunc(w.model.limit, w.overrun)
	}
}

// awaitRoom returns when the worker may be sent another batch. The server looks for deadlocks
// among the requests that are still in Execute, so one that holds its caller must not go ahead.
func (w *worker) awaitRoom(ahead bool) {
	ahead = ahead && w.model.runsAhead()
	w.mu.Lock()
	defer w.mu.Unlock()
	for {
		busy := int(w.pace.sent - w.pace.done)
		if busy < w.model.inFlight || ahead && w.pace.quick && busy < batchesAhead {
			return
		}
		w.pace.room.Wait()
	}
}

// overrun ends a worker that is past the execution time limit, and logs where it was.
func (w *worker) overrun() {
	w.process.dumpStacks()
	time.Sleep(50 * time.Millisecond)
	w.kill(backend.Errorf(backend.DeadlineExceeded, "was stopped at its execution time limit of %v", w.model.limit))
}
