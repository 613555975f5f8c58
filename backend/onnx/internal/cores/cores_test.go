package cores

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const ms = time.Millisecond

// run spends the cost of one run, half of it if wide, and returns how long it waited to start.
func run(turn *Turn, size int, cost time.Duration) (wide bool, waited time.Duration) {
	if wide, waited = turn.Begin(size); wide {
		cost /= 2
	}
	time.Sleep(cost)
	turn.End(cost)
	return wide, waited
}

func TestThreadsFollowTheCostOfEachSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turn := NewMachine(2).NewTurn(&Model{})
		for i := range 5 {
			if wide, _ := run(turn, 64, 20*time.Microsecond); wide != (i == 0) {
				t.Errorf("small run %d: wide is %v", i, wide)
			}
			if wide, _ := run(turn, 1<<20, 8*ms); !wide {
				t.Errorf("lone heavy run %d had one thread", i)
			}
		}
	})
}

// busy runs every instance of the models 50 times, and returns the most cores that were ever taken
// and the number of wide runs.
func busy(m *Machine, instances int, models ...*Model) (peak, wideRuns int) {
	var mu sync.Mutex
	var taken int
	var wg sync.WaitGroup
	for _, model := range models {
		for range instances {
			turn := m.NewTurn(model)
			wg.Go(func() {
				for range 50 {
					wide, _ := turn.Begin(100)
					mu.Lock()
					taken += model.threads()
					if peak = max(peak, taken); wide {
						wideRuns++
					}
					mu.Unlock()
					time.Sleep(5 * ms)
					mu.Lock()
					taken -= model.threads()
					mu.Unlock()
					turn.End(5 * ms)
				}
			})
		}
	}
	wg.Wait()
	return peak, wideRuns
}

func TestBusyModelsTakeACorePerBatchAndNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, model, start := NewMachine(2), &Model{}, time.Now()
		peak, wideRuns := busy(m, 2, model, &Model{}, &Model{})
		if took := time.Since(start); peak != 2 || wideRuns > 1 || took > 755*ms {
			t.Errorf("%d runs at once, %d wide, in %v; want 2, only the first, and no idle core", peak, wideRuns, took)
		}
		time.Sleep(11 * ms)
		if wide, _ := run(m.NewTurn(model), 100, 5*ms); !wide {
			t.Error("a lone run after the load had one thread")
		}
	})
}

func TestWhatTheUserWroteWins(t *testing.T) {
	for _, c := range []struct{ threads, count, want int }{{0, 4, 4}, {2, 0, 2}, {2, 3, 6}, {8, 0, 8}} {
		synctest.Test(t, func(t *testing.T) {
			peak, wideRuns := busy(NewMachine(2), 4, &Model{Threads: c.threads, Instances: c.count})
			if peak != c.want || c.threads > 0 && wideRuns > 0 {
				t.Errorf("%+v took %d cores, with %d wide runs", c, peak, wideRuns)
			}
		})
	}
}

func TestFewRunsOnManyCoresShareOnePoolAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if peak, wideRuns := busy(NewMachine(16), 3, &Model{}); peak != 3 || wideRuns != 150 {
			t.Errorf("one model: %d runs at once, %d wide", peak, wideRuns)
		}
		if peak, wideRuns := busy(NewMachine(16), 1, &Model{}, &Model{}); peak != 1 || wideRuns != 100 {
			t.Errorf("two models: %d runs at once, %d wide", peak, wideRuns)
		}
	})
}

func TestSlowModelDoesNotHoldUpQuickOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, slow := NewMachine(2), &Model{Threads: 1}
		tiny, quick := m.NewTurn(&Model{}), m.NewTurn(&Model{})
		run(tiny, 1, 10*time.Microsecond)
		run(quick, 1, 4*ms)
		run(m.NewTurn(slow), 1, time.Minute)
		var wg sync.WaitGroup
		var waiting atomic.Int32
		for range 3 {
			wg.Go(func() {
				if _, waited := run(m.NewTurn(slow), 1, time.Minute); waited == time.Minute {
					waiting.Add(1)
				}
			})
		}
		synctest.Wait()
		if _, waited := run(tiny, 1, 0); waited != 0 {
			t.Errorf("a tiny run waited %v", waited)
		}
		for _, want := range []time.Duration{16 * ms, 0} {
			if _, waited := run(quick, 1, 4*ms); waited != want {
				t.Errorf("a quick run waited %v, want %v", waited, want)
			}
		}
		wg.Wait()
		if waiting.Load() != 1 {
			t.Errorf("%d slow runs waited for a core, want 1", waiting.Load())
		}
	})
}

func TestQuotaOfOneCoreGivesOneThread(t *testing.T) {
	for limit, want := range map[string]int{"": 2, "max 100000\n": 2, "200000 100000\n": 2, "100000 100000\n": 1, "50000 100000\n": 1} {
		if got := usable(2, limit); got != want {
			t.Errorf("%q gave %d cores, want %d", limit, got, want)
		}
	}
}
