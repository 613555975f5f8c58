package batcher

import (
	"context"

	"github.com/nerite-server/nerite/internal/budget"
)

// overfills reports whether a job would make a batch of so many bytes too large. Merging copies the
// inputs, and the copy is in no budget, so it is kept to a sixteenth of the one that requests share.
func (j *Job) overfills(bytes int64) bool {
	return j.permit != nil && bytes+j.bytes > j.permit.Budget().Limit()/16
}

// awaitMemory holds a batch of new work back while the memory budget is overdrawn, since small
// requests can have large answers. A batch with work that has begun, such as a later step of an
// ensemble, always runs. It reports false if it has refused the batch.
func (b *Batcher) awaitMemory(batch []*Job) bool {
	var overdrawn *budget.Budget
	for _, job := range batch {
		if permit := job.permit; permit.Overdrawn() && permit.Begun() {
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
		if job.permit != nil && !b.traits.Ensemble {
			job.permit.Begin()
		}
	}
	return true
}
