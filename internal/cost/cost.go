// Package cost is the one model of what a model's runs cost. A backend teaches it. The batcher asks
// it how large a batch should be, which lengths are worth padding to one and how long the queue
// is, and the backend asks it how many threads a run is worth.
package cost

import (
	"math/bits"
	"sync"
	"sync/atomic"
	"time"
)

// A Model serves one version of a model. Its methods may be called concurrently, and its zero value
// knows nothing yet.
type Model struct {
	// times is indexed by the length in bits of the size of a run's inputs.
	times [bits.UintSize + 1]atomic.Int64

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
func (m *Model) Observe(run Run) (advice Advice, known bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.wide = run.Wide
	l := m.line(run.Size)
	l.observe(run)
	return l.best(run.rowBytes()), l.known()
}

// Advise returns the best batch or, now and then, one whose cost needs measuring.
func (m *Model) Advise(first Size) Advice {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.line(first).advise(first)
}

func (m *Model) line(size Size) *line {
	c := class{bits.Len(uint(size.rowBytes())), m.wide}
	l := m.lines[c]
	if l == nil {
		if l = newLine(); m.lines == nil {
			m.lines = map[class]*line{}
		}
		m.lines[c] = l
	}
	return l
}
