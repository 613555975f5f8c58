package batcher

import (
	"math"
	"slices"
	"time"
)

// policy says how jobs become a batch.
type policy struct {
	// maxRows bounds a batch. Zero runs every job alone.
	maxRows int
	// preferred sizes, in rising order, run without delay.
	preferred []int32
	// enough is the number of rows that is not worth waiting for more.
	enough int
	delay  time.Duration
	// fits is nil unless jobs of different shapes wait in one line.
	fits func(a, b *Job) bool
}

func newPolicy(maxRows int32, preferred []int32, delayMicroseconds uint64) policy {
	p := policy{maxRows: int(maxRows), enough: int(maxRows), delay: microseconds(delayMicroseconds)}
	if len(preferred) > 0 {
		p.preferred = slices.Sorted(slices.Values(preferred))
		p.enough = int(p.preferred[len(p.preferred)-1])
	}
	return p
}

// microseconds saturates, because configs write "never" as the largest number.
func microseconds(count uint64) time.Duration {
	return time.Duration(min(count, math.MaxInt64/2000)) * time.Microsecond
}

// cut returns how many of the first jobs to run now or, if none, how long to wait.
func cut(jobs []*Job, p *policy, now time.Time) (n int, wait time.Duration) {
	if p.maxRows == 0 {
		return 1, 0
	}
	rows, best, oldest := 0, 0, now
	var bytes int64
	for _, job := range jobs {
		if n > 0 && (rows+job.Rows > p.maxRows || job.overfills(bytes) || p.fits != nil && !p.fits(jobs[0], job)) {
			break
		}
		if best == 0 && len(p.preferred) > 0 && rows+job.Rows > p.enough {
			best = n
		}
		n, rows, bytes = n+1, rows+job.Rows, bytes+job.bytes
		if slices.Contains(p.preferred, int32(rows)) {
			best = n
		}
		if job.Queued.Before(oldest) {
			oldest = job.Queued
		}
	}
	wait = p.delay - now.Sub(oldest)
	switch overdue := p.delay > 0 && wait <= 0; {
	case best > 0 && !overdue:
		return best, 0
	case wait <= 0 || n < len(jobs) || rows >= p.enough:
		return n, 0
	}
	return 0, wait
}
