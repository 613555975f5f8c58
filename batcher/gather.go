package batcher

import (
	"runtime"
	"time"
)

// Go runs a woken instance before the goroutines that are about to queue more jobs. A quick model
// would so get them one or two at a time however busy the server is, and lets those go first.
const (
	quickBatch = time.Millisecond
	// After loneTries gatherings in a row have found a single job, which also happens now and then
	// under load, loneRuns batches start at once.
	loneTries, loneRuns = 8, 32
)

// gathers reports whether the next batch should let other goroutines add to it.
func (b *Batcher) gathers() bool {
	return b.prompt == 0 && b.options.SizeOpen && b.costs != nil &&
		b.recent.QuickerThan(quickBatch) && b.waiting.requests < int64(b.options.Config.GetMaxBatchSize())
}

// gather sets no timer: it waits only for what can run now.
func (b *Batcher) gather(index int) {
	runtime.Gosched()
	b.mu.Lock()
	defer b.unlock()
	if b.gathering, b.prompt = false, 1; b.waiting.requests > 1 {
		b.lone = 0
	} else if b.lone = min(b.lone+1, loneTries); b.lone == loneTries {
		b.prompt = loneRuns
	}
	b.idle = append(b.idle, index)
	b.dispatch(time.Now())
}
