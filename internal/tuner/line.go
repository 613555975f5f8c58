package tuner

import (
	"math"
	"time"
)

const (
	// overheadShare is the part of a batch's time that may be overhead. A larger batch would
	// gain less than this, and keep its callers waiting longer.
	overheadShare = 0.04
	// handOff is what a batch costs outside the model, on its way to an instance.
	handOff = 10 * time.Microsecond
	// trialJobs is the size of a batch that is merged only to be measured.
	trialJobs = 2
	// A trial delays its callers, so the runs between two grow to 1<<mostCalm while results agree.
	leastCalm, mostCalm = 2, 10
	// surprise is the factor by which a comparison must be off to count as disagreeing.
	surprise = 1.25
)

// A line is what is known of one class of runs.
type line struct {
	alone, merged point
	// pairs counts the comparisons, and calm the latest ones that agreed with the line.
	pairs, calm int
	surprised   bool // By the latest.
	// noise is by what share a run's time differs from that of an equal one just before it.
	noise float64

	runs       int
	last       point
	lastMerged bool
	streak     int // Of runs of the last one's kind.
}

// A point is a run, or a moving average of runs.
type point struct{ bytes, seconds float64 }

func (l *line) observe(run Run) {
	now, merged := point{float64(max(1, run.Bytes)), max(run.Took.Seconds(), 1e-9)}, run.Jobs > 1
	switch {
	case l.runs < 2: // The first run is cold, and nothing to compare with.
	case merged && !l.lastMerged:
		l.compare(l.last, now)
	case !merged && l.lastMerged:
		l.compare(now, l.last)
	case now.bytes == l.last.bytes:
		l.noise += (min(apart(now.seconds, l.last.seconds), surprise) - 1 - l.noise) / 8
	}
	l.last, l.lastMerged, l.streak, l.runs = now, merged, l.streak+1, l.runs+1
}

// apart returns the factor between two positive numbers.
func apart(a, b float64) float64 { return max(a/b, b/a) }

func (l *line) compare(alone, merged point) {
	expected := l.expect(merged.bytes) / l.expect(alone.bytes)
	doubted := l.surprised
	l.surprised = l.known() && apart(merged.seconds/alone.seconds, expected) > surprise+l.noise
	if l.calm, l.streak = min(l.calm+1, mostCalm), 0; l.surprised {
		if l.calm = min(l.calm, leastCalm); !doubted { // One may be a pause, but after two in a row the line starts afresh.
			return
		}
		l.alone, l.merged, l.pairs, l.surprised = point{}, point{}, 0, false
	}
	l.pairs++
	weight := max(1.0/8, 2/float64(l.pairs+1)) // The first runs are cold, and soon forgotten.
	l.alone.approach(alone, weight)
	l.merged.approach(merged, weight)
}

func (p *point) approach(run point, weight float64) {
	if p.bytes > 0 { // A run that the operating system has paused says little.
		run.seconds = min(run.seconds, 1.5*p.seconds*max(1, run.bytes/p.bytes))
	}
	p.bytes += weight * (run.bytes - p.bytes)
	p.seconds += weight * (run.seconds - p.seconds)
}

func (l *line) known() bool { return l.pairs > 0 && l.merged.bytes >= 1.5*l.alone.bytes }

// perByte is never quite zero, even where noise or a GPU makes it seem so. It takes merged runs
// to be slower by a share.
func (l *line) perByte(share float64) float64 {
	return max(l.merged.seconds*(1+share)-l.alone.seconds, l.merged.seconds/100) / (l.merged.bytes - l.alone.bytes)
}

func (l *line) expect(bytes float64) float64 {
	return max(l.alone.seconds+l.perByte(0)*(bytes-l.alone.bytes), l.alone.seconds/4)
}

// best sets no limit until it knows better, and pads a row by half at most. It does not believe in
// a gain that is within the noise.
func (l *line) best(rowBytes int) (advice Advice, known bool) {
	if !l.known() {
		return Advice{Rows: math.MaxInt32, Overhead: float64(rowBytes) / 2}, false
	}
	overhead := max(0, (l.alone.seconds+handOff.Seconds())/l.perByte(l.noise)-l.alone.bytes)
	rows := math.Ceil(overhead / overheadShare / float64(rowBytes))
	return Advice{Rows: int(min(max(rows, 1), math.MaxInt32)), Overhead: overhead}, true
}

// advise asks for a run of the other kind when the last comparison is old.
func (l *line) advise(first Size) Advice {
	advice, _ := l.best(first.rowBytes())
	if l.streak < 1<<l.calm {
		return advice
	}
	l.streak /= 2 // One instance makes the trial. If it cannot, another is asked later.
	if l.lastMerged {
		return Advice{Rows: 1}
	}
	return Advice{max(advice.Rows, trialJobs*first.Rows), max(advice.Overhead, float64(first.rowBytes())/2)}
}
