package tuner

import (
	"math"

	"github.com/nerite-server/nerite/backend"
)

// Padding holds the inputs that may be padded, each with its axis. The batch is axis 0.
type Padding map[string]int

// Length returns the size that a request's padded inputs have along their axes. It is zero, and
// the request is not to be padded, if they are empty or disagree.
func (p Padding) Length(inputs []backend.Tensor) (length int64) {
	for i := range inputs {
		if axis, ok := p[inputs[i].Name]; ok {
			shape := inputs[i].Shape
			if axis >= len(shape) || shape[axis] == 0 || length != 0 && length != shape[axis] {
				return 0
			}
			length = shape[axis]
		}
	}
	return length
}

// Merge takes what waits at each length, shortest first, and finds the cheapest way to run it all
// in batches that are padded to their longest. It returns the range of the batch that holds
// waiting[first].
func Merge(waiting []Size, first int, advice Advice) (from, to int) {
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
