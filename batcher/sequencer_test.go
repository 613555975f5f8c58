package batcher

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nerite-server/nerite/backend"
)

const (
	start = 1 << iota
	end
)

func in(sequence uint64, flags int) func(*Job) {
	return func(j *Job) {
		j.Sequence = backend.Sequence{ID: backend.SequenceID{Number: sequence}, Start: flags&start != 0, End: flags&end != 0}
	}
}

func stateful(rows int, settings string) string {
	return fmt.Sprintf("max_batch_size: %d sequence_batching { max_sequence_idle_microseconds: 10000000 %s }", rows, settings)
}

// The state is every element that the sequence has sent, so any mix-up or reordering shows.
func TestStateNeverReachesAnotherSequence(t *testing.T) {
	const state = `state { input_name: "before" output_name: "after" data_type: TYPE_INT32 dims: -1 }`
	initial := []backend.Tensor{backend.NewTensor("before", []int64{1, 1}, []int32{-1})}
	for seed := range uint64(60) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			strategy := []string{"", "oldest { max_candidate_sequences: 3 max_queue_delay_microseconds: 500 }",
				`control_input { name: "ready" control { kind: CONTROL_SEQUENCE_READY int32_false_true: [0, 1] } }`}[seed%3]
			options := Options{Instances: 1 + random.IntN(3), InitialState: initial}
			r := newRig(t, stateful(1+random.IntN(4), strategy+state)+`output { name: "y" }`, options, func(batch []*backend.Request) {
				for _, request := range batch {
					seen := slices.Concat(backend.Values[int32](request.Input("before")), backend.Values[int32](request.Input("x")))
					time.Sleep(time.Duration(seen[len(seen)-1]%7) * time.Millisecond)
					shape := []int64{1, int64(len(seen))}
					request.Reply(backend.NewTensor("after", shape, seen), backend.NewTensor("y", shape, seen))
				}
			})
			sent, answers := map[uint64][]int32{}, make(chan error, 1000)
			step := func(id uint64, x int32, flags int) {
				if sent[id] == nil {
					sent[id], flags = []int32{-1}, flags|start
				}
				want := append(slices.Clone(sent[id]), x)
				if sent[id] = want; flags&end != 0 {
					delete(sent, id)
				}
				r.send("x", 1, in(id, flags), func(j *Job) {
					j.Inputs[0] = backend.NewTensor("x", []int64{1, 1}, []int32{x})
					j.Out = backend.SenderFunc(func(response backend.Response) {
						if len(response.Outputs) != 1 || !slices.Equal(backend.Values[int32](&response.Outputs[0]), want) {
							response.Err = fmt.Errorf("sequence %d got %v (%w), want %v", id, response.Outputs, response.Err, want)
						}
						answers <- response.Err
					})
				})
			}
			for x := range int32(150) {
				step(1+random.Uint64N(12), x, []int{0, 0, 0, 0, end}[random.IntN(5)])
				time.Sleep(time.Duration(random.IntN(3)) * time.Millisecond)
			}
			count := 150 + len(sent)
			for id := range sent {
				step(id, 0, end)
			}
			for range count {
				if err := <-answers; err != nil {
					t.Fatalf("seed %d: %v", seed, err)
				}
			}
			<-r.SequencesEnded()
		})
	}
}

func TestSequencesWhoseStatesDifferInSizeDoNotHoldEachOtherUp(t *testing.T) {
	const settings = `oldest { max_candidate_sequences: 4 max_queue_delay_microseconds: 5000000 }
		state { input_name: "before" output_name: "after" data_type: TYPE_INT32 dims: -1 }`
	synctest.Test(t, func(t *testing.T) {
		initial := []backend.Tensor{backend.Zeros("before", backend.Int32, []int64{1, 0})}
		r := newRig(t, stateful(2, settings), Options{InitialState: initial}, func(batch []*backend.Request) {
			time.Sleep(time.Second)
			for _, request := range batch {
				request.Reply(backend.Zeros("after", backend.Int32, []int64{1, request.Input("before").Shape[1] + 1}))
			}
		})
		r.sendAll("a", in(1, start))
		r.sendAll("b", in(2, start))
		r.sendAll("A", in(1, end))
		r.sendAll("c", in(3, start))
		r.sendAll("d", in(4, start))
		time.Sleep(3 * time.Second)
		r.sendAll("C", in(3, end))
		r.expect(&r.batches, "ab@0s cd@1s AC@3s")
	})
}

func TestDirectStrategyKeepsASequenceInItsSlot(t *testing.T) {
	inBubble(t, stateful(3, `control_input { name: "ready" control { kind: CONTROL_SEQUENCE_READY bool_false_true: [false, true] } }`), func(r *rig) {
		r.sendAll("a", in(1, start))
		r.sendAll("b", in(2, start))
		r.sendAll("c", in(3, start))
		r.sendAll("C", in(3, end))
		r.expect(&r.batches, "a@0s _bc@1s __C@2s")
	})
}

func TestDirectStrategyWaitsForItsSlotsToFill(t *testing.T) {
	inBubble(t, stateful(4, "direct { minimum_slot_utilization: 0.5 max_queue_delay_microseconds: 3000000 }"), func(r *rig) {
		r.sendAll("a", in(1, start))
		time.Sleep(time.Second)
		r.sendAll("b", in(2, start))
		r.sendAll("A", in(1, end))
		r.expect(&r.batches, "ab@1s A@4s")
	})
}

func TestIdleSequenceYieldsToTheBacklogAndCannotGoOn(t *testing.T) {
	inBubble(t, stateful(1, ""), func(r *rig) {
		r.sendAll("a", in(1, start))
		r.sendAll("b", in(2, start|end))
		time.Sleep(time.Minute)
		r.sendAll("A", in(1, end))
		r.expect(&r.ends, "a@1s b@12s A@1m0s!invalid")
	})
}

func TestBacklogIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, stateful(1, ""), Options{Limits: Limits{Sequences: 2}}, nil)
		for i, id := range "abc" {
			r.sendAll(string(id), in(uint64(1+i), start|end))
		}
		r.expect(&r.ends, "c@0s!unavailable a@1s b@2s")
	})
}

func TestSequenceOnADeadInstanceGetsAnErrorUntilItStartsAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, stateful(1, ""), Options{Instances: 2}, nil)
		r.sendAll("a", in(1, start))
		time.Sleep(time.Second / 2)
		r.sendAll("b", in(2, start))
		time.Sleep(2 * time.Second)
		r.SetHealth(0, errors.New("killed"))
		r.SetHealth(0, nil)
		r.sendAll("A", in(1, 0))
		r.sendAll("B", in(2, end))
		time.Sleep(time.Second / 2)
		r.sendAll("c", in(1, start|end))
		r.expect(&r.ends, "a@1s b@1.5s A@2.5s!unavailable B@3.5s c@4s")
	})
}

func TestCancelledRequestBreaksItsSequenceOff(t *testing.T) {
	inBubble(t, stateful(1, ""), func(r *rig) {
		ctx, cancel := context.WithCancel(context.Background())
		r.sendAll("a", in(1, start))
		r.sendAll("b", in(1, 0), func(j *Job) { j.Context = ctx })
		r.sendAll("c", in(1, 0))
		cancel()
		r.expect(&r.ends, "b@20ms!cancelled c@20ms!unavailable a@1s")
	})
}

func TestIterativeRequestsTakeTurnsUntilTheyEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		left := map[string]int{"a": 3, "b": 1}
		r := newRig(t, stateful(2, "iterative_sequence: true oldest {}"), Options{}, func(batch []*backend.Request) {
			time.Sleep(time.Second)
			for _, request := range batch {
				if first := request.ID == "b" || left["a"] == 3; request.Sequence.Start != first {
					t.Errorf("%s has the start flag %v", request.ID, request.Sequence.Start)
				}
				left[request.ID]--
				request.Send(backend.Response{Reschedule: left[request.ID] > 0, Final: left[request.ID] == 0})
			}
		})
		r.sendAll("ab")
		r.expect(&r.batches, "a@0s ba@1s a@2s")
		r.expect(&r.ends, "b@2s a@3s")
	})
}

func TestReschedulingNeedsAnIterativeSequence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "", Options{}, func(batch []*backend.Request) { batch[0].Send(backend.Response{Reschedule: true}) })
		r.sendAll("a")
		r.expect(&r.ends, "a@0s!invalid")
	})
}
