package cost

import (
	"cmp"
	"flag"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

const ms = time.Millisecond

var seedFlag = flag.Uint64("seed", 0, "the seed of the simulated noise, to replay a failure; 0 draws a fresh one")

// A simulation is a Model on a machine whose runs vary by a tenth, and pauses one in fifty.
type simulation struct {
	Model
	random *rand.Rand
}

func simulate(t *testing.T) *simulation {
	seed := cmp.Or(*seedFlag, rand.Uint64())
	t.Logf("replay with -seed=%d", seed)
	return &simulation{random: rand.New(rand.NewPCG(seed, 2))}
}

// busy follows the advice for a queue that never has fewer than 64 requests of one row, and returns
// the size of each batch.
func busy(t *simulation, runs, rowBytes int, cost func(rows int) time.Duration) (sizes []int) {
	for range runs {
		rows := min(64, t.Advise(Size{1, rowBytes}).Rows)
		took := time.Duration(float64(cost(rows)) * (1 + t.random.Float64()/10))
		if t.random.IntN(50) == 0 {
			took *= 10
		}
		t.Observe(Run{Jobs: rows, Size: Size{rows, rows * rowBytes}, Took: took})
		sizes = append(sizes, rows)
	}
	return sizes
}

func linear(overhead, perRow time.Duration) func(int) time.Duration {
	return func(rows int) time.Duration { return overhead + time.Duration(rows)*perRow }
}

func median(sizes []int) int { return slices.Sorted(slices.Values(sizes))[len(sizes)/2] }

func TestBatchesAreAsLargeAsPaysAndNoLarger(t *testing.T) {
	for name, c := range map[string]struct {
		cost        func(int) time.Duration
		least, most int
	}{
		"all overhead":       {linear(5*ms, 0), 64, 64},
		"tiny":               {linear(15*time.Microsecond, 2*time.Microsecond), 64, 64},
		"some overhead":      {linear(2*ms, 3*ms), 10, 24},
		"no overhead":        {linear(0, 30*ms), 1, 2},
		"worse when batched": {func(rows int) time.Duration { return time.Duration(2*rows-1) * ms }, 1, 1},
	} {
		sizes := busy(simulate(t), 1000, 384, c.cost)[100:]
		var rows int
		var took time.Duration
		for _, size := range sizes {
			rows, took = rows+size, took+c.cost(size)
		}
		best := min(c.cost(1), c.cost(64)/64)
		if got := median(sizes); got < c.least || got > c.most || took/time.Duration(rows) > best*107/100 {
			t.Errorf("%s: batches of %d at %v a row; want %d to %d, within 7%% of %v", name, got, took/time.Duration(rows), c.least, c.most, best)
		}
	}
}

func TestEachLengthHasItsOwnBatchSize(t *testing.T) {
	costs := simulate(t)
	for range 2 {
		short, long := busy(costs, 100, 100, linear(2*ms, ms/2)), busy(costs, 100, 10000, linear(2*ms, 80*ms))
		if median(short) != 64 || median(long) > 2 {
			t.Errorf("short rows run by %d and long ones by %d", median(short), median(long))
		}
	}
}

func TestAdviceFollowsAChangeOfCostBothWays(t *testing.T) {
	costs := simulate(t)
	for _, phase := range []struct {
		cost        func(int) time.Duration
		least, most int
	}{{linear(0, 10*ms), 1, 2}, {linear(10*ms, ms), 64, 64}, {linear(0, 10*ms), 1, 2}} {
		if got := median(busy(costs, 3000, 100, phase.cost)[2000:]); got < phase.least || got > phase.most {
			t.Errorf("batches of %d, want %d to %d", got, phase.least, phase.most)
		}
	}
}

func TestDriftInTheMachinesSpeedIsNotTakenForOverhead(t *testing.T) {
	runs := 0
	sizes := busy(simulate(t), 20000, 100, func(rows int) time.Duration {
		runs++
		return time.Duration(float64(rows) * float64(20*ms) * (1 + 0.3*math.Sin(float64(runs)/100)))
	})
	merged := len(slices.DeleteFunc(sizes[100:], func(size int) bool { return size == 1 }))
	if merged == 0 || merged > len(sizes)/100 {
		t.Errorf("%d of %d batches were merged; want a few trials, and fewer than would reach the 99th percentile", merged, len(sizes))
	}
}

func TestColdFirstRunIsNotTakenForOverhead(t *testing.T) {
	costs := simulate(t)
	costs.Observe(Run{Jobs: 1, Size: Size{1, 100}, Took: time.Second})
	costs.Observe(Run{Jobs: 2, Size: Size{2, 200}, Took: 40 * ms})
	sizes := busy(costs, 40, 100, linear(0, 20*ms))
	if median(sizes) != 1 {
		t.Errorf("the batches are %v", sizes)
	}
}

func TestOnlyOneInstanceIsAskedForATrial(t *testing.T) {
	costs := simulate(t)
	busy(costs, 100, 100, linear(0, 20*ms))
	for costs.Advise(Size{1, 100}).Rows == 1 {
		costs.Observe(Run{Jobs: 1, Size: Size{1, 100}, Took: 20 * ms})
	}
	if rows := costs.Advise(Size{1, 100}).Rows; rows != 1 {
		t.Errorf("while the trial runs, the advice is %d rows", rows)
	}
}

func TestWideRunsAreNotComparedWithNarrowOnes(t *testing.T) {
	costs := simulate(t)
	busy(costs, 100, 100, linear(10*ms, ms))
	for range 20 {
		costs.Observe(Run{Jobs: 1, Size: Size{1, 100}, Took: ms, Wide: true})
	}
	if advice, known := costs.Observe(Run{Jobs: 64, Size: Size{64, 6400}, Took: 74 * ms}); !known || advice.Rows < 64 {
		t.Errorf("after lone wide runs the advice is %+v", advice)
	}
}

// cheapest tries every way to cut the lengths into batches.
func cheapest(waiting []Size, advice Advice) float64 {
	best, rows := 0.0, 0
	for i, size := range waiting {
		if rows += size.Rows; i > 0 && rows > advice.Rows {
			break
		}
		if cost := advice.Overhead + float64(rows*size.rowBytes()) + cheapest(waiting[i+1:], advice); i == 0 || cost < best {
			best = cost
		}
	}
	return best
}

func TestMergedBatchIsPartOfACheapestPlan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var waiting []Size
		for _, length := range slices.Sorted(slices.Values(rapid.SliceOfN(rapid.IntRange(1, 60), 1, 9).Draw(t, "lengths"))) {
			rows := rapid.IntRange(1, 5).Draw(t, "rows")
			waiting = append(waiting, Size{rows, rows * length})
		}
		first := rapid.IntRange(0, len(waiting)-1).Draw(t, "first")
		advice := Advice{rapid.IntRange(1, 16).Draw(t, "limit"), float64(rapid.IntRange(0, 40).Draw(t, "overhead"))}
		from, to := CheapestBatch(waiting, first, advice)
		rows := 0
		for _, size := range waiting[from:to] {
			rows += size.Rows
		}
		cost := cheapest(waiting[:from], advice) + advice.Overhead + float64(rows*waiting[to-1].rowBytes()) + cheapest(waiting[to:], advice)
		if first < from || first >= to || to-from > 1 && rows > advice.Rows || cost != cheapest(waiting, advice) {
			t.Fatalf("merged [%d:%d], of %d rows, at a cost of %v; the least is %v", from, to, rows, cost, cheapest(waiting, advice))
		}
	})
}

func TestOnePausedRunDoesNotMakeAModelSlowButAChangeDoes(t *testing.T) {
	var m Model
	m.ObserveTime(100, 1, 20*time.Microsecond)
	if got := m.ObserveTime(100, 1, 50*ms); got != 40*time.Microsecond {
		t.Errorf("one slow run gave %v", got)
	}
	for range 4 {
		m.ObserveTime(100, 1, 50*ms)
	}
	if got := m.Time(100); got != 640*time.Microsecond || m.Time(1000) != 0 {
		t.Errorf("five slow runs gave %v, and %v for another size", got, m.Time(1000))
	}
}
