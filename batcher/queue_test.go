package batcher

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nerite-server/nerite/backend"
)

func inBubble(t *testing.T, pbtxt string, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newRig(t, pbtxt, Options{}, nil)) })
}

func dynamic(settings string) string { return "max_batch_size: 4 dynamic_batching {" + settings + "}" }

func TestLoneRequestRunsAfterTheDelay(t *testing.T) {
	inBubble(t, dynamic("max_queue_delay_microseconds: 250000"), func(r *rig) {
		r.sendAll("a")
		time.Sleep(100 * time.Millisecond)
		r.sendAll("b")
		r.expect(&r.batches, "ab@250ms")
	})
}

func TestLargestPreferredSizeRunsAndTheRestWaits(t *testing.T) {
	inBubble(t, "max_batch_size: 8 dynamic_batching { preferred_batch_size: [2, 4] max_queue_delay_microseconds: 10000000 }", func(r *rig) {
		r.sendAll("abcdefghi")
		r.expect(&r.batches, "ab@0s cdef@1s gh@2s i@10s")
	})
}

func TestRequestIsNeverSplitAcrossBatches(t *testing.T) {
	inBubble(t, dynamic(""), func(r *rig) {
		r.sendAll("abc", func(j *Job) { j.Rows = 3 })
		r.sendAll("d")
		r.expect(&r.batches, "a@0s b@1s cd@2s")
	})
}

func TestShapesAreGroupedOldestFirst(t *testing.T) {
	inBubble(t, dynamic(""), func(r *rig) {
		for i, id := range "abcdefg" {
			r.send(string(id), 1+i%3)
		}
		r.expect(&r.batches, "a@0s be@1s cf@2s dg@3s")
	})
}

func TestRareShapeIsNotStarvedByACommonOne(t *testing.T) {
	inBubble(t, dynamic("max_queue_delay_microseconds: 1500000"), func(r *rig) {
		r.send("R", 2)
		r.sendAll("abcdefghijklmnop")
		r.expect(&r.batches, "abcd@0s efgh@1s R@2s ijkl@3s mnop@4s")
	})
}

func TestRaggedInputsShareABatch(t *testing.T) {
	inBubble(t, dynamic("")+`input { name: "x" allow_ragged_batch: true }`, func(r *rig) {
		for i, id := range "abc" {
			r.send(string(id), 1+i)
		}
		r.expect(&r.batches, "a@0s bc@1s")
	})
}

func TestPrioritiesHaveTheirOwnOrderAndBounds(t *testing.T) {
	inBubble(t, `dynamic_batching { priority_levels: 3 default_priority_level: 2
		priority_queue_policy { key: 3 value { max_queue_size: 1 } } }`, func(r *rig) {
		r.sendAll("ab")
		r.sendAll("cd", func(j *Job) { j.Priority = 3 })
		r.sendAll("e", func(j *Job) { j.Priority = 9 })
		r.sendAll("f", func(j *Job) { j.Priority = 1 })
		r.expect(&r.ends, "d@0s!unavailable a@1s f@2s b@3s e@4s c@5s")
	})
}

func TestTimeoutsFireOnTimeWhileTheModelIsBusy(t *testing.T) {
	inBubble(t, dynamic("default_queue_policy { default_timeout_microseconds: 333000 allow_timeout_override: true }"), func(r *rig) {
		r.sendAll("ab")
		r.sendAll("c", func(j *Job) { j.Timeout = 7 * time.Millisecond })
		r.sendAll("d", func(j *Job) { j.Timeout = time.Hour })
		r.expect(&r.ends, "c@7ms!unavailable b@333ms!unavailable d@333ms!unavailable a@1s")
	})
}

func TestDelayedRequestGoesBehindThoseInTime(t *testing.T) {
	inBubble(t, "dynamic_batching { default_queue_policy { timeout_action: DELAY default_timeout_microseconds: 500000 } }", func(r *rig) {
		r.sendAll("ab")
		time.Sleep(900 * time.Millisecond)
		r.sendAll("c")
		r.expect(&r.ends, "a@1s c@2s b@3s")
	})
}

func TestCancelledRequestLeavesTheQueueAndNeverRuns(t *testing.T) {
	inBubble(t, dynamic(""), func(r *rig) {
		ctx, cancel := context.WithCancel(context.Background())
		r.sendAll("a")
		r.sendAll("b", func(j *Job) { j.Context = ctx })
		r.sendAll("c")
		cancel()
		r.expect(&r.ends, "b@20ms!cancelled a@1s c@2s")
		r.expect(&r.batches, "a@0s c@1s")
	})
}

func TestPreserveOrderingHoldsAFastAnswerBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "dynamic_batching { preserve_ordering: true }", Options{Instances: 3}, func(batch []*backend.Request) {
			time.Sleep(map[string]time.Duration{"a": 3, "b": 1, "c": 4}[batch[0].ID] * time.Second)
			batch[0].Reply()
		})
		r.sendAll("abcd")
		r.expect(&r.ends, "a@3s b@3s c@4s d@4s")
	})
}

func TestPanicFailsItsBatchOnlyAndEachRequestEndsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, dynamic("preferred_batch_size: 2 max_queue_delay_microseconds: 1000000"), Options{}, func(batch []*backend.Request) {
			batch[0].Reply()
			batch[0].Reply()
			if batch[0].ID == "a" {
				panic("out of cheese")
			}
		})
		r.sendAll("abc")
		r.expect(&r.ends, "a@0s b@0s!internal c@1s")
	})
}

func TestInstanceOutOfServiceIsPassedOverAndTheLastOneFailsTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "", Options{Instances: 2}, nil)
		r.SetHealth(0, context.Canceled)
		r.sendAll("abc")
		time.Sleep(1500 * time.Millisecond)
		r.SetHealth(1, context.Canceled)
		r.sendAll("d")
		r.SetHealth(0, nil)
		r.sendAll("e")
		r.expect(&r.ends, "a@1s c@1.5s!unavailable d@1.5s!unavailable b@2s e@2.5s")
	})
}

func TestEachQueueLimitIsNamedAndGivenBack(t *testing.T) {
	for flag, options := range map[string]Options{
		"--max-queued-requests-per-model=2": {Limits: Limits{Requests: 2}},
		"--max-queued-bytes-per-model=8":    {Limits: Limits{Bytes: 8}},
		"--max-queued-requests=2":           {Shared: &SharedLimits{MaxRequests: 2}},
		"--max-queued-bytes=8":              {Shared: &SharedLimits{MaxBytes: 8}},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, "", options, nil)
			r.sendAll("abc")
			job := &Job{Rows: 1, Request: backend.Request{Context: context.Background(), Inputs: []backend.Tensor{{Data: []byte{1}}}}}
			if err := r.Enqueue(job); err == nil || !strings.Contains(err.Error(), flag) {
				t.Errorf("got %v, want a refusal that names %s", err, flag)
			}
			time.Sleep(1500 * time.Millisecond)
			r.sendAll("de")
			r.expect(&r.ends, "a@1s e@1.5s!unavailable b@2s c@3s d@4s")
		})
	}
}
