// Package cores decides how many threads a run gets, and when, so that busy models share the
// machine: a light run takes one thread at once, a heavy run takes every core while the machine
// is quiet, and under load each core runs one batch.
package cores

import (
	"slices"
	"time"
)

const (
	// lightCost is the cost below which waking other threads takes more than it saves.
	lightCost = 500 * time.Microsecond
	// leastPatience keeps runs that the operating system has paused from passing for long ones.
	leastPatience = 10 * time.Millisecond
)

// A claim is what a run asks for.
type claim struct {
	model *Model
	// cost is the expected time on one thread, or zero if unknown.
	cost time.Duration
}

// A grant is a heavy run in progress.
type grant struct {
	model *Model
	wide  bool
	start time.Time
}

// load is what the decisions know of the machine.
type load struct {
	cores int
	// running is in the order of starting.
	running []grant
	// crowdedAt is the last time when crowded was true.
	crowdedAt time.Time
}

func light(cost time.Duration) bool { return cost > 0 && cost < lightCost }

// crowded reports whether so many heavy runs are wanted that each does best with a core of its own.
func crowded(runs, cores int) bool { return runs > max(1, cores/2) }

// widen reports whether a run should use every core. Load has gaps, so the machine must have been
// quiet for the length of two runs.
func widen(c claim, l load, now time.Time) bool {
	return c.model.Threads == Tuned && l.cores > 1 && now.Sub(l.crowdedAt) > 2*c.cost
}

// delay returns how long a run must wait, unless another ends first. It waits only behind runs of
// about its own length: a quick model would sooner share a core than sit out a slow one.
func delay(c claim, wide bool, l load, now time.Time) time.Duration {
	patience := max(4*c.cost, leastPatience)
	// A count and a number of threads that the user wrote may add up to more than the machine.
	free := max(l.cores, c.model.Instances*c.model.threads(), c.model.threads()) - c.model.threads()
	for _, g := range slices.Backward(l.running) {
		left := patience - now.Sub(g.start)
		if left <= 0 {
			break
		}
		free -= g.model.threads()
		// The wide runs of one model share a pool of threads, but those of two would fight.
		if free < 0 || wide && g.wide && g.model != c.model {
			return left
		}
	}
	return 0
}
