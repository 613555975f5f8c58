package batcher

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/cost"
)

// taught returns a cost model that knows that a run's overhead is as much as so many elements.
func taught(overhead float64) *cost.Model {
	costs := &cost.Model{}
	for width := 1; width < 256; width *= 2 {
		for _, rows := range slices.Repeat([]int{1, 1, 8, 8}, 50) {
			took := time.Duration((overhead + float64(rows*width)) * float64(time.Second))
			costs.Observe(cost.Run{Jobs: rows, Size: cost.Size{Rows: rows, Bytes: 4 * rows * width}, Took: took})
		}
	}
	return costs
}

func TestCostBoundsBatchesOnlyIfTheSizeIsOpen(t *testing.T) {
	for open, want := range map[bool]string{true: "a@0s bcd@1s efg@2s h@3s", false: "a@0s bcdefgh@1s"} {
		synctest.Test(t, func(t *testing.T) {
			r := newTaughtRig(t, "max_batch_size: 8 dynamic_batching {}", taught(0.1), Options{SizeOpen: open}, nil)
			r.sendAll("abcdefgh")
			r.expect(&r.batches, want)
		})
	}
}

// returning has 30 callers send again as soon as they are answered, and gives the sizes of the last
// batches. A run takes as many milliseconds as it has rows and overhead.
func returning(t *testing.T, instances int, overhead float64) []int {
	options := Options{Instances: instances, SizeOpen: true}
	var r *rig
	r = newTaughtRig(t, "max_batch_size: 32 dynamic_batching {}", taught(overhead), options, func(batch []*backend.Request) {
		time.Sleep(time.Duration((overhead + float64(len(batch))) * float64(time.Millisecond)))
		for _, request := range batch {
			if request.Reply(); time.Since(r.began) < 5*time.Second {
				time.AfterFunc(time.Microsecond, func() { r.send("a", 1) })
			}
		}
	})
	r.sendAll(strings.Repeat("a", 30))
	time.Sleep(time.Hour)
	r.mu.Lock()
	defer r.mu.Unlock()
	var sizes []int
	for _, batch := range r.batches[len(r.batches)-12 : len(r.batches)-6] {
		sizes = append(sizes, strings.Index(batch, "@"))
	}
	return sizes
}

func TestCallersThatComeBackAreSpreadOverTheInstances(t *testing.T) {
	for _, c := range []struct {
		instances   int
		overhead    float64
		least, most int // Of the largest batch.
	}{{2, 2, 10, 11}, {4, 2, 6, 7}, {2, 100, 28, 30}, {1, 2, 28, 30}} {
		synctest.Test(t, func(t *testing.T) {
			if sizes := returning(t, c.instances, c.overhead); slices.Max(sizes) < c.least || slices.Max(sizes) > c.most {
				t.Errorf("%+v: the batches settle at %v", c, sizes)
			}
		})
	}
}

func TestLengthsAreMergedWhenThatIsCheaper(t *testing.T) {
	for name, c := range map[string]struct {
		config   string
		overhead float64
		want     string
	}{
		"no overhead":     {"max_batch_size: 8 dynamic_batching {}", 0.01, "_@0s a@1s b@2s c@3s d@4s e@5s"},
		"some":            {"max_batch_size: 8 dynamic_batching {}", 8, "_@0s da@1s ceb@2s"},
		"much":            {"max_batch_size: 8 dynamic_batching {}", 500, "_@0s cebda@1s"},
		"the size is max": {"max_batch_size: 3 dynamic_batching {}", 500, "_@0s da@1s ceb@2s"},
		"a preferred one": {"max_batch_size: 8 dynamic_batching { preferred_batch_size: 3 }", 500, "_@0s da@1s ceb@2s"},
		"in order":        {"max_batch_size: 8 dynamic_batching { preserve_ordering: true }", 500, "_@0s a@1s b@2s c@3s d@4s e@5s"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newTaughtRig(t, c.config, taught(c.overhead), Options{}, nil)
				r.send("", 1)
				for i, width := range []int{40, 12, 10, 38, 11} {
					r.send("abcde"[i:i+1], width)
				}
				r.expect(&r.batches, c.want)
			})
		})
	}
}

func TestOnlyThePaddedAxisMayDiffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTaughtRig(t, "max_batch_size: 8 dynamic_batching {}", taught(500), Options{SizeOpen: true}, nil)
		other := func(width int) func(*Job) {
			return func(job *Job) {
				job.Inputs = append(job.Inputs, backend.NewTensor("y", []int64{1, int64(width)}, make([]int32, width)))
			}
		}
		r.send("", 1)
		r.send("a", 10, other(1))
		r.send("b", 11, other(2))
		r.send("c", 12, other(1))
		r.send("d", 0, other(1))
		r.expect(&r.batches, "_@0s ac@1s b@2s d@3s")
	})
}

func TestQuickModelStartsAtOnceAndLosesNoJobWhileItGathers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		options := Options{Instances: 3, SizeOpen: true}
		r := newTaughtRig(t, "max_batch_size: 8 dynamic_batching {}", &cost.Model{}, options, func(batch []*backend.Request) {
			for _, request := range batch {
				request.Reply()
			}
		})
		sent := 0
		for burst := range 200 {
			for range burst%2*burst%13 + 1 {
				go r.send("a", 1+burst%3)
				sent++
			}
			if synctest.Wait(); len(r.ends) != sent {
				t.Fatalf("%d of %d jobs have ended before any time has passed", len(r.ends), sent)
			}
		}
	})
}

// useful overloads two instances threefold for five seconds, and returns the answers that came in
// time as a percentage of what full batches would give. Batches vary by a fifth.
func useful(t *testing.T, admission bool, overhead, perJob time.Duration) int64 {
	var answers atomic.Int64
	options := Options{Instances: 2, Admission: admission, SizeOpen: true}
	r := newRig(t, "max_batch_size: 32 dynamic_batching {}", options, func(batch []*backend.Request) {
		time.Sleep((overhead + time.Duration(len(batch))*perJob) * time.Duration(80+answers.Load()*7919%41) / 100)
		for _, request := range batch {
			if request.Context.Err() == nil {
				answers.Add(1)
			}
			request.Reply()
		}
	})
	gap := (overhead + 32*perJob) / 64
	capacity := int64(5 * time.Second / gap)
	for range 3 * capacity {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		t.Cleanup(cancel)
		r.send("a", 1, func(job *Job) { job.Context = ctx })
		time.Sleep(gap / 3)
	}
	return 100 * answers.Load() / capacity
}

func TestAdmissionKeepsAnOverloadedModelUseful(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct {
		admission        bool
		overhead, perJob time.Duration
		least, most      int64
	}{{true, 4 * ms, 4 * ms, 90, 105}, {true, 0, 30 * ms, 90, 105}, {true, 50 * ms, 0, 90, 105}, {false, 4 * ms, 4 * ms, 0, 50}} {
		synctest.Test(t, func(t *testing.T) {
			got := useful(t, c.admission, c.overhead, c.perJob)
			if got < c.least || got > c.most {
				t.Errorf("%+v: %d%% of the capacity was useful", c, got)
			}
		})
	}
}

// slowRig's model takes as many seconds as the request's id has letters, or stops at its deadline.
func slowRig(t *testing.T) (r *rig, within func(time.Duration) func(*Job)) {
	r = newRig(t, "max_batch_size: 1 dynamic_batching {}", Options{Admission: true, SizeOpen: true}, func(batch []*backend.Request) {
		select {
		case <-time.After(time.Duration(len(batch[0].ID)) * time.Second):
		case <-batch[0].Context.Done():
		}
		batch[0].Reply()
	})
	r.send("a", 1)
	time.Sleep(2 * time.Second)
	return r, func(limit time.Duration) func(*Job) {
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		t.Cleanup(cancel)
		return func(job *Job) { job.Context = ctx }
	}
}

func TestRunsCutShortDoNotLowerTheForecast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, within := slowRig(t)
		for range 50 {
			r.send("b", 1, within(time.Millisecond))
			time.Sleep(time.Second)
		}
		r.mu.Lock()
		r.ends = nil
		r.mu.Unlock()
		r.send("c", 1)
		r.send("d", 1, within(1500*time.Millisecond))
		r.expect(&r.ends, "d@52s!unavailable c@53s")
	})
}
