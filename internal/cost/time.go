package cost

import (
	"math/bits"
	"time"
)

// Time returns how long a run with so many bytes of input takes on one thread, or zero if that is
// not known yet. It takes no lock.
func (m *Model) Time(bytes int) time.Duration {
	return time.Duration(m.times[bits.Len(uint(bytes))].Load())
}

// ObserveTime learns from a run on so many threads, and returns the new Time. Noise only ever adds
// time, so a quick run is believed at once, and a slow one by degrees.
func (m *Model) ObserveTime(bytes, threads int, took time.Duration) time.Duration {
	took *= time.Duration(bits.Len(uint(threads))) // Threads speed a run up by about this much.
	if before := m.Time(bytes); before > 0 {
		took = min(took, 2*before)
	}
	took = max(took, 1)
	m.times[bits.Len(uint(bytes))].Store(int64(took))
	return took
}
