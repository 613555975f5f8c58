package tracing

import (
	"testing"
	"time"
)

func TestTimesCountEachMomentOnce(t *testing.T) {
	var many [][3]int
	for i := range 3 * mostRuns {
		many = append(many, [3]int{3 * i, 3*i + 1, 3*i + 3})
	}
	for name, c := range map[string]struct {
		parts          [][3]int // Queued, started and ended; -1 never started.
		queue, compute time.Duration
	}{
		"one model":            {[][3]int{{0, 3, 10}}, 3, 7},
		"only waited":          {[][3]int{{0, -1, 10}}, 10, 0},
		"a chain":              {[][3]int{{0, 1, 4}, {4, 9, 11}}, 6, 5},
		"side by side":         {[][3]int{{0, 1, 5}, {0, 2, 7}}, 1, 6},
		"calls inside a model": {[][3]int{{3, 4, 5}, {6, 7, 8}, {0, 2, 10}}, 2, 8},
		"very many":            {many, 3 * mostRuns, 6 * mostRuns},
	} {
		r, zero := NewRequest(t.Context(), ""), time.Now()
		for _, part := range c.parts {
			var times [3]time.Time
			for i, offset := range part {
				if offset >= 0 {
					times[i] = zero.Add(time.Duration(offset))
				}
			}
			r.Ran(times[0], times[1], times[2])
		}
		if queue, compute, _ := r.Times(); queue != c.queue || compute != c.compute || len(r.runs) > mostRuns {
			t.Errorf("%s: queue %v and compute %v in %d runs, want %v and %v", name, queue, compute, len(r.runs), c.queue, c.compute)
		}
	}
}
