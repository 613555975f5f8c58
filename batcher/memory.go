package batcher

import (
	"context"

	"github.com/nerite-server/nerite/internal/budget"
)

// awaitMemory holds a batch of new work back while the memory budget is overdrawn, since small
// requests can have large answers. A batch with work that has begun, such as a later step of an
// ensemble, always runs. It reports false if it has refused the batch.
func (b *Batcher) awaitMemory(batch []*Job) bool {
	var overdrawn *budget.Budget
	for _, job := range batch {
		if permit := budget.From(job.Context); permit.Overdrawn() && permit.Begun() {
			overdrawn = nil
			break
		} else if permit.Overdrawn() {
			overdrawn = permit.Budget()
		}
	}
	if overdrawn != nil {
		if err := overdrawn.AwaitRepayment(context.Background()); err != nil {
			for _, job := range batch {
				job.setPlace(Executed)
				job.Fail(err)
			}
			return false
		}
	}
	for _, job := range batch {
		// An ensemble only hands the request on, so its first step is what begins it.
		if permit := budget.From(job.Context); permit != nil && !b.traits.Ensemble {
			permit.Begin()
		}
	}
	return true
}
