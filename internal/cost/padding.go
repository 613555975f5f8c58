package cost

import "math"

// CheapestBatch takes what waits at each length, shortest first, and finds the cheapest way to run it all
// in batches that are padded to their longest. It returns the range of the batch that holds
// waiting[first].
func CheapestBatch(waiting []Size, first int, advice Advice) (from, to int) {
	// cheapest[i] is the cost of waiting[:i], whose last batch then starts at starts[i].
	cheapest, starts := make([]float64, len(waiting)+1), make([]int, len(waiting)+1)
	for end := 1; end <= len(waiting); end++ {
		cheapest[end] = math.Inf(1)
		for start, rows := end-1, 0; start >= 0; start-- {
			if rows += waiting[start].Rows; rows > advice.Rows && start < end-1 {
				break
			}
			cost := cheapest[start] + advice.Overhead + float64(rows)*float64(waiting[end-1].rowBytes())
			if cost < cheapest[end] {
				cheapest[end], starts[end] = cost, start
			}
		}
	}
	to = len(waiting)
	for starts[to] > first {
		to = starts[to]
	}
	return starts[to], to
}
