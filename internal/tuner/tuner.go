// Package tuner learns what a model's batches cost, and says from that how large they should be
// and which lengths are worth padding to one. A backend teaches it, and the batcher asks it.
package tuner

import (
	"math/bits"
	"sync"
	"time"
)

// A Tuner serves one version of a model. Its methods may be called concurrently.
type Tuner struct {
	mu    sync.Mutex // Guards the fields below.
	lines map[class]*line
	wide  bool // Of the latest run.
}

// A class holds runs whose times can be compared.
type class struct {
	octave int
	wide   bool
}

// A Run is a batch that has been answered.
type Run struct {
	Jobs int
	Size
	Took time.Duration
	// Wide is true if it had every core.
	Wide bool
}

// Size counts the rows of a request or a batch, and the bytes of all its inputs.
type Size struct{ Rows, Bytes int }

func (s Size) rowBytes() int { return max(1, s.Bytes/max(1, s.Rows)) }

// Advice is for a batch that begins with a given request.
type Advice struct {
	// Rows is the most that the batch should have. The first request runs in any case.
	Rows int
	// Overhead is what a run costs by itself, in the bytes of input that take as long.
	Overhead float64
}

// Observe learns from a run, and returns what it now knows of batches with such rows.
func (t *Tuner) Observe(run Run) (advice Advice, known bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.wide = run.Wide
	l := t.line(run.Size)
	l.observe(run)
	return l.best(run.rowBytes()), l.known()
}

// Advise returns the best batch or, now and then, one whose cost needs measuring.
func (t *Tuner) Advise(first Size) Advice {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.line(first).advise(first)
}

func (t *Tuner) line(size Size) *line {
	c := class{bits.Len(uint(size.rowBytes())), t.wide}
	l := t.lines[c]
	if l == nil {
		if l = newLine(); t.lines == nil {
			t.lines = map[class]*line{}
		}
		t.lines[c] = l
	}
	return l
}
