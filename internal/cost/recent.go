package cost

import (
	"math"
	"time"
)

// slack allows for batches that take longer than usual.
const slack = 1.25

// Recent is a moving average of how long batches occupy an instance, including any wait for a
// core, and of how many jobs they hold. Its owner guards it. The zero value knows nothing yet.
type Recent struct{ seconds, jobs float64 }

// Observe adds a batch to the average.
func (r *Recent) Observe(jobs int, took time.Duration) {
	weight := 1.0 / 8
	if r.jobs == 0 {
		weight = 1
	}
	r.seconds += weight * (took.Seconds() - r.seconds)
	r.jobs += weight * (float64(jobs) - r.jobs)
}

// QuickerThan reports whether batches are known to take less than d.
func (r *Recent) QuickerThan(d time.Duration) bool { return r.jobs > 0 && r.seconds < d.Seconds() }

// Forecast returns how long a job takes that has others ahead of it and finds every instance
// busy: the rest of a running batch, the queue, and its own batch. It errs on the slow side,
// because a job that is admitted and then misses its deadline wastes the model's time.
func (r *Recent) Forecast(ahead, instances int) time.Duration {
	if r.jobs == 0 {
		return 0
	}
	batches := (1+float64(ahead)/r.jobs)/float64(instances) + 1
	return time.Duration(slack * batches * r.seconds * float64(time.Second))
}

// JobsWithin returns how many jobs a batch can hold and still end in time. That is never fewer than
// usual, because smaller batches would only slow a model whose cost is mostly overhead.
func (r *Recent) JobsWithin(left time.Duration) int {
	if r.seconds == 0 {
		return math.MaxInt32
	}
	return int(min(math.Ceil(r.jobs*max(1, left.Seconds()/r.seconds/slack)), math.MaxInt32))
}
