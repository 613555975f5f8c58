// Package tuner learns what a model's batches cost, and says from that how large they should be
// and which lengths are worth padding to one. A backend teaches it, and the batcher asks it.
//
// For each octave of row size, a batch is taken to cost a fixed overhead and so much a byte of
// input. The line goes through two moving averages: of requests that ran alone, and of merged ones.
package tuner

import (
	"math"
	"math/bits"
	"sync"
	"time"
)

const (
	// overheadShare is the part of a batch's time that may be overhead. A larger batch would
	// gain less than this, and keep its callers waiting longer.
	overheadShare = 0.04
	// handOff is what a batch costs outside the model, on its way to an instance.
	handOff = 10 * time.Microsecond
	// staleAfter is the most runs that may pass before an average is measured again.
	staleAfter = 64
	// trialJobs is the size of a batch that is merged only to be measured.
	trialJobs = 2
)

// A Tuner serves one version of a model. Its methods may be called concurrently.
type Tuner struct {
	// Padding must not change once the model runs.
	Padding Padding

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
	return l.best(run.rowBytes())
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
		if l = (&line{}); t.lines == nil {
			t.lines = map[class]*line{}
		}
		t.lines[c] = l
	}
	return l
}

type line struct{ alone, merged point }

// A point is a moving average of runs.
type point struct {
	bytes, seconds float64
	runs           int
	age            int // In runs of the other point.
}

func (l *line) observe(run Run) {
	p, other := &l.alone, &l.merged
	if run.Jobs > 1 {
		p, other = other, p
	}
	bytes, seconds := float64(max(1, run.Bytes)), run.Took.Seconds()
	if p.runs > 0 { // A run that the operating system has paused says little.
		seconds = min(seconds, 1.5*p.seconds*max(1, bytes/p.bytes))
	}
	p.runs, p.age, other.age = p.runs+1, 0, other.age+1
	weight := max(1.0/8, 2/float64(p.runs+1)) // The first run is cold, and soon forgotten.
	p.bytes += weight * (bytes - p.bytes)
	p.seconds += weight * (seconds - p.seconds)
}

// stale is true sooner for an average of few runs.
func (p *point) stale() bool { return p.age >= min(staleAfter, 1<<min(p.runs, 8)) }

// best sets no limit until it knows better, and pads a row by half at most.
func (l *line) best(rowBytes int) (advice Advice, known bool) {
	alone, merged := l.alone, l.merged
	if alone.runs == 0 || merged.bytes < 1.5*alone.bytes {
		return Advice{Rows: math.MaxInt32, Overhead: float64(rowBytes) / 2}, false
	}
	// A byte is never quite free, even where noise or a GPU makes it seem so.
	perByte := max(merged.seconds-alone.seconds, merged.seconds/100, 1e-9) / (merged.bytes - alone.bytes)
	overhead := max(0, (alone.seconds+handOff.Seconds())/perByte-alone.bytes)
	rows := math.Ceil(overhead / overheadShare / float64(rowBytes))
	return Advice{Rows: int(min(max(rows, 1), math.MaxInt32)), Overhead: overhead}, true
}

func (l *line) advise(first Size) Advice {
	advice, _ := l.best(first.rowBytes())
	switch {
	case l.alone.stale():
		return Advice{Rows: 1}
	case l.merged.stale():
		return Advice{max(advice.Rows, trialJobs*first.Rows), max(advice.Overhead, float64(first.rowBytes())/2)}
	}
	return advice
}
