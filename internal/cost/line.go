package cost

import (
	"math"
	"slices"
	"time"
)

const (
	// overheadShare is the part of a batch's time that may be overhead. A larger batch would
	// gain less than this, and keep its callers waiting longer.
	overheadShare = 0.04
	// handOff is what a batch costs outside the model, on its way to an instance.
	handOff = 10 * time.Microsecond
	// window is how many comparisons the estimate rests on.
	window = 16
	// A trial delays its callers, so the number of runs between two trials doubles, up to
	// maxInterval, for as long as the estimate holds. It falls to minInterval when it does not.
	minInterval, maxInterval = 4, 1024
	// tolerance is the factor by which a comparison may differ from the estimate and still agree.
	tolerance = 1.25
	// firstNoise is assumed until the noise has been measured.
	firstNoise = 0.05
)

// A line estimates a run's time as a fixed overhead plus so much for each byte of input.
//
// A machine's speed drifts by more than batching may gain, so the line learns only by comparing
// two runs in a row, one of a single request and one of several. Where traffic brings no such
// pair, the line asks for a trial: one run of the other kind.
type line struct {
	comparisons []comparison // The latest, oldest first.
	// overhead is given in the bytes of input that take as long. It may be negative.
	overhead float64
	// noise is the share by which a run's time differs from that of an equal run just before it.
	noise float64

	// alone and merged are the latest run of each kind.
	alone, merged point
	lastMerged    bool
	// lastUsable is false if the latest run was the first, which is cold, or seems to have been paused.
	lastUsable bool

	// sinceTrial counts the runs since the latest change of kind, and a trial is due when it reaches interval.
	sinceTrial, interval int
	// doubts is how many more comparisons are wanted soon, whatever the interval.
	doubts int
}

// A point is the size and time of one run.
type point struct{ bytes, seconds float64 }

// limit returns twice the time that the run suggests, at most, for one of so many bytes.
func (p point) limit(bytes float64) float64 {
	if p.bytes == 0 {
		return math.Inf(1)
	}
	return 2 * p.seconds * max(1, bytes/p.bytes)
}

type comparison struct{ alone, merged point }

// newLine returns a line whose first trial is due after one run.
func newLine() *line {
	return &line{noise: firstNoise, interval: minInterval, doubts: window / 2, sinceTrial: minInterval - 1}
}

func (l *line) observe(run Run) {
	now, merged := point{float64(max(1, run.Bytes)), (max(run.Took, 0) + handOff).Seconds()}, run.Jobs > 1
	cold, latest := l.alone.bytes+l.merged.bytes == 0, &l.alone
	if merged {
		latest = &l.merged
	}
	before := *latest
	// A run that takes far longer than its predecessors was probably paused by the operating system.
	// It is recorded at the limit, so that a model which has really slowed down is soon believed.
	limit := before.limit(now.bytes)
	if !merged {
		limit = min(limit, l.merged.limit(now.bytes))
	}
	*latest = point{now.bytes, min(now.seconds, limit)}
	usable := !cold && now.seconds <= limit
	switch {
	case merged != l.lastMerged && usable && l.lastUsable:
		l.sinceTrial = 0
		l.compare(comparison{l.alone, l.merged}, run.rowBytes())
	case merged != l.lastMerged:
		l.sinceTrial, l.doubts = 0, max(l.doubts, 1)
	case usable && l.lastUsable && now.bytes == before.bytes:
		l.noise += (min(ratio(now.seconds, before.seconds), tolerance) - 1 - l.noise) / window
	}
	l.lastMerged, l.lastUsable = merged, usable
	l.sinceTrial++
}

// ratio returns the factor, at least 1, between two positive numbers.
func ratio(a, b float64) float64 { return max(a/b, b/a) }

// compare updates the estimate, and decides how soon it is tested again.
func (l *line) compare(c comparison, rowBytes int) {
	if l.doubts > 0 {
		l.doubts--
	} else {
		l.interval = min(2*l.interval, maxInterval)
	}
	if c.merged.bytes < 1.5*c.alone.bytes { // Sizes so close say nothing about the slope.
		return
	}
	before := l.best(rowBytes).Rows
	if len(l.comparisons) == window {
		l.comparisons = slices.Delete(l.comparisons, 0, 1)
	}
	l.comparisons = append(l.comparisons, c)
	// A gain that is within the noise is not believed, so merged runs count as slower by a margin.
	margin := 1 + 4.5*l.noise/math.Sqrt(float64(len(l.comparisons)))
	l.overhead = l.medianOverhead(margin)

	rows := l.best(rowBytes).Rows
	if ratio(float64(rows), float64(before)) >= 2 {
		l.interval = minInterval
	}
	expected := (l.overhead + c.merged.bytes) / max(l.overhead+c.alone.bytes, c.alone.bytes/4)
	disagrees := ratio(margin*c.merged.seconds/c.alone.seconds, expected) > tolerance+l.noise
	// The margin may be all that keeps requests apart, and then more comparisons narrow it.
	unsure := rows == 1 && l.medianOverhead(1) > 4*overheadShare*float64(rowBytes)
	if disagrees || unsure {
		l.doubts = max(l.doubts, 3)
	}
}

// medianOverhead uses the median, which the odd slow run does not move.
func (l *line) medianOverhead(margin float64) float64 {
	overheads := make([]float64, 0, window)
	for _, c := range l.comparisons {
		overheads = append(overheads, c.overhead(margin))
	}
	slices.Sort(overheads)
	return overheads[(len(overheads)-1)/2]
}

// overhead is that of the line through the two runs. A byte never counts as quite free, even
// where noise or a GPU makes it seem so.
func (c comparison) overhead(margin float64) float64 {
	perByte := max(margin*c.merged.seconds-c.alone.seconds, c.merged.seconds/100) / (c.merged.bytes - c.alone.bytes)
	return c.alone.seconds/perByte - c.alone.bytes
}

func (l *line) known() bool { return len(l.comparisons) > 0 }

// best returns the smallest batch of which little is overhead. Until the line is known, it sets
// no limit and allows a row to be padded by half.
func (l *line) best(rowBytes int) Advice {
	if !l.known() {
		return Advice{Rows: math.MaxInt32, Overhead: float64(rowBytes) / 2}
	}
	rows := math.Ceil(l.overhead / overheadShare / float64(rowBytes))
	return Advice{Rows: int(min(max(rows, 1), math.MaxInt32)), Overhead: max(l.overhead, 0)}
}

// advise returns the best batch or, if a trial is due, one of the other kind than the last.
func (l *line) advise(first Size) Advice {
	advice := l.best(first.rowBytes())
	due := l.interval
	if l.doubts > 0 {
		due = minInterval
	}
	if l.sinceTrial < due {
		return advice
	}
	l.sinceTrial = due / 2 // One instance makes the trial. If it cannot, another is asked later.
	if l.lastMerged {
		return Advice{Rows: 1}
	}
	return Advice{max(advice.Rows, 2*first.Rows), max(advice.Overhead, float64(first.rowBytes())/2)}
}
