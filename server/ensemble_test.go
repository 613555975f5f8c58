package server_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nerite-server/nerite/backend"
	pb "github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/server"
)

// pipeline takes steps written "model x=a y>b", one to a line from line 3.
func pipeline(tensors string, steps ...string) string {
	text := `platform: "ensemble" ` + strings.TrimSpace(tensors) + "\nensemble_scheduling {\n"
	for _, step := range steps {
		words := strings.Fields(step)
		text += fmt.Sprintf("step { model_name: %q model_version: -1", words[0])
		for _, word := range words[1:] {
			field := map[bool]string{true: "input_map", false: "output_map"}[strings.Contains(word, "=")]
			at := strings.IndexAny(word, "=>")
			text += fmt.Sprintf(" %s { key: %q value: %q }", field, word[:at], word[at+1:])
		}
		text += " }\n"
	}
	return text + "}"
}

const (
	twoInputs = xToY + `input { name: "w" data_type: TYPE_INT32 dims: 1 }`
	decoupled = "model_transaction_policy { decoupled: true }"
)

// counter streams 0 up to x - 1, or for a negative x up to -x - 1 and then an error.
func counter(sent *atomic.Int64) *behaviour {
	return &behaviour{name: "count", execute: func(_ *scripted, r *backend.Request) {
		x := xOf(r)
		go func() {
			for i := int32(0); i < max(x, -x) && r.Context.Err() == nil; i++ {
				r.Send(backend.Response{Outputs: []backend.Tensor{scalar("y", i)}})
				sent.Add(1)
			}
			if x < 0 {
				r.Fail(fmt.Errorf("out of numbers"))
			} else {
				r.Send(backend.Response{Final: true})
			}
		}()
	}}
}

// jitter returns x plus w, if there is one, after a random time.
func jitter() *behaviour {
	return &behaviour{name: "jitter", execute: func(_ *scripted, r *backend.Request) {
		time.Sleep(rand.N(2 * time.Millisecond))
		y := xOf(r)
		if w := r.Input("w"); w != nil {
			y += backend.Values[int32](w)[0]
		}
		r.Reply(scalar("y", y))
	}}
}

func TestBrokenGraphNamesTheLineTheStepAndTheTensor(t *testing.T) {
	for config, want := range map[string][]string{
		pipeline(xToY, "one x=b y>a", "one x=a y>b", "one x=b y>y"):         {":3:", "step 0 ('one')", "cycle", "'a'", "'b'"},
		pipeline(xToY, "one x=y y>y"):                                       {":3:", "cycle", "'y'"},
		pipeline(xToY, "one x=x y>a", "one x=typo y>y"):                     {":4:", "step 1 ('one') needs tensor 'typo'"},
		pipeline(xToY, "one x=x y>a"):                                       {":1:", "output needs tensor 'y'"},
		pipeline(xToY, "one x=x y>y", "one x=x y>y"):                        {":4:", "ensemble tensor 'y' can appear in an output map only once for ensemble 'whole'", "'y' comes from both step 0 ('one') and step 1"},
		pipeline(xToY, "one x=x y>a", "floats x=a"):                         {":4:", "in ensemble whole, ensemble tensor a: inconsistent data type", "'a' is INT32 [1] from step 0 ('one'), but FP32 [1] for step 1"},
		pipeline(xToY, "pairs x=x y>y"):                                     {":3:", "'x' is INT32 [1] from the ensemble's input, but INT32 [2]"},
		pipeline(xToY, "one in=x y>y"):                                      {":3:", "is mapping to non-existing input in in model one", "input x in model one is not mapped to any ensemble tensors", "no input 'in'", "gets nothing for its input 'x'"},
		pipeline(xToY, "one x=x out>y"):                                     {":3:", "ensemble tensor y is mapped from non-existing output out in model one", "no output 'out'; the key is one of ['y']"},
		pipeline(xToY, "whole x=x y>y"):                                     {"circular dependency between ensembles: whole -> whole", "whole needs whole"},
		pipeline(xToY, "count x=x y>a", "count x=x y>b", "sum x=a w=b y>y"): {":5:", "step of model 'sum' receives inputs originated from different decoupled models", "two decoupled models"},
	} {
		f := newFixture(t, map[string]string{
			"whole": config, "one": adding(1, ""), "floats": strings.Replace(adding(1, ""), "INT32", "FP32", 1),
			"pairs": strings.Replace(adding(1, ""), "dims: 1", "dims: 2", 1),
			"count": `backend: "add" ` + xToY + decoupled, "sum": `backend: "add" ` + twoInputs,
		})
		f.expect(fmt.Sprint(f.tryStart(server.Options{})), want...)
	}
}

func TestIndependentStepsRunSideBySideOnTheSameBytes(t *testing.T) {
	var arrived sync.WaitGroup
	var addresses sync.Map
	arrived.Add(2)
	meet := &behaviour{name: "meet", execute: func(_ *scripted, r *backend.Request) {
		addresses.Store(&r.Input("x").Data[0], true)
		arrived.Done()
		arrived.Wait()
		r.Reply(scalar("y", xOf(r)))
	}}
	f := newFixture(t, map[string]string{
		"left": `backend: "meet" ` + xToY, "right": `backend: "meet" ` + xToY, "sum": `backend: "jitter" ` + twoInputs, "one": adding(1, ""),
		"whole": pipeline(xToY, "one x=x y>a", "left x=a y>l", "right x=a y>r", "sum x=l w=r y>y"),
	}).start(with(meet, jitter()))
	f.expect(f.ask("whole", 20), "y[1]=[42]")
	copies := 0
	for range addresses.Range {
		copies++
	}
	if copies != 1 {
		t.Errorf("the two steps saw %d copies of their input", copies)
	}
}

func TestOnlyTheStepsOfTheRequestedOutputsRun(t *testing.T) {
	failing := &behaviour{name: "fail", execute: func(_ *scripted, r *backend.Request) {
		r.Fail(backend.Errorf(backend.Unsupported, "out of cheese"))
	}}
	f := newFixture(t, map[string]string{
		"one": adding(1, ""), "bad": `backend: "fail" ` + xToY,
		"whole": pipeline(strings.TrimSpace(xToY)+` output { name: "z" data_type: TYPE_INT32 dims: 1 }`, "one x=x y>y", "bad x=y y>z"),
	}).start(with(failing))
	f.expect(f.ask("whole", 1), "Unimplemented", "in ensemble 'whole', step 1 ('bad'): out of cheese")
	request := message("whole", scalar("x", 1))
	request.Outputs = []*pb.ModelInferRequest_InferRequestedOutputTensor{{Name: "y"}}
	f.expect(f.send(request), "y[1]=[2]")
}

func TestBatchDimensionIsAddedAndDroppedBetweenSteps(t *testing.T) {
	echo := &behaviour{name: "echo", execute: func(_ *scripted, r *backend.Request) {
		y := *r.Input("x")
		y.Name = "y"
		r.Reply(y)
	}}
	f := newFixture(t, map[string]string{
		"flat": `backend: "echo" ` + xToY, "rows": `backend: "echo" max_batch_size: 4 ` + xToY,
		"batching": pipeline("max_batch_size: 1 "+xToY, "flat x=x y>a", "rows x=a y>b", "flat x=b y>y"),
		"plain":    pipeline(xToY, "rows x=x y>y"),
	}).start(with(echo))
	f.expect(f.send(message("batching", backend.NewTensor("x", []int64{1, 1}, []int32{7}))), "y[1 1]=[7]")
	f.expect(f.ask("plain", 7), "y[1]=[7]")
}

func TestSchedulingParametersAndCancellationReachANestedStep(t *testing.T) {
	seen := make(chan string, 2)
	watch := &behaviour{name: "watch", execute: func(_ *scripted, r *backend.Request) {
		seen <- fmt.Sprint(r.Priority, r.Timeout, r.Parameters)
		<-r.Context.Done()
		seen <- "cancelled"
		r.Fail(r.Context.Err())
	}}
	f := newFixture(t, map[string]string{
		"watch": `backend: "watch" ` + xToY, "inner": pipeline(xToY, "watch x=x y>y"), "outer": pipeline(xToY, "inner x=x y>y"),
	}).start(with(watch))
	request := message("outer", scalar("x", 1))
	for key, value := range map[string]int64{"priority": 2, "timeout": 5000, "own": 9} {
		request.Parameters[key] = &pb.InferParameter{ParameterChoice: &pb.InferParameter_Int64Param{Int64Param: value}}
	}
	ctx, cancel := context.WithCancel(t.Context())
	f.openStream(ctx, request)
	f.expect(<-seen, "2 5ms map[own:9]")
	cancel()
	f.expect(<-seen, "cancelled")
}

func TestStreamKeepsItsOrderThroughParallelStepsUpToItsError(t *testing.T) {
	f := newFixture(t, map[string]string{
		"count": `backend: "count" ` + xToY + decoupled, "sum": `backend: "jitter" instance_group { count: 4 }` + twoInputs,
		"slow":   `backend: "jitter" ` + xToY,
		"whole":  pipeline(xToY, "count x=x y>n", "slow x=x y>late", "sum x=n w=late y>y"),
		"nested": pipeline(xToY, "count x=x y>n", "count x=n y>y"),
	}).start(with(counter(new(atomic.Int64)), jitter()))
	replies := f.streamed(message("whole", scalar("x", -200)))
	if len(replies) != 201 {
		t.Fatalf("got %d replies, want 200 and an error", len(replies))
	}
	for i, reply := range replies[:200] {
		f.expect(reply, fmt.Sprintf("y[1]=[%d]", i-200))
	}
	f.expect(replies[200], "step 0 ('count'): out of numbers")

	replies = f.streamed(message("nested", scalar("x", 4)))
	slices.Sort(replies)
	f.expect(strings.Join(replies, " "), "y[1]=[0] y[1]=[0] y[1]=[0] y[1]=[1] y[1]=[1] y[1]=[2]")
}

func TestSequenceStaysInOrderThroughAParallelStep(t *testing.T) {
	last := map[uint64]int32{}
	previous := &behaviour{name: "previous", execute: func(_ *scripted, r *backend.Request) {
		id, x := r.Sequence.ID.Number, xOf(r)
		r.Reply(scalar("y", last[id]))
		last[id] = x
	}}
	f := newFixture(t, map[string]string{
		"slow": `backend: "jitter" instance_group { count: 4 }` + xToY, "whole": pipeline(xToY, "slow x=x y>a", "previous x=a y>y"),
		"previous": `backend: "previous" sequence_batching { oldest { max_candidate_sequences: 2 } max_sequence_idle_microseconds: 60000000 }` + xToY,
	}).start(with(previous, jitter()))
	var requests []*pb.ModelInferRequest
	for i := range int32(100) {
		requests = append(requests, inSequence(message("whole", scalar("x", i/2+1)), int64(1+i%2), i < 2, i >= 98))
	}
	replies := f.streamed(requests...)
	for i := range requests {
		f.expect(replies[i], fmt.Sprintf("y[1]=[%d]", i/2))
	}
}

func TestMaxInflightRequestsBoundsEachStep(t *testing.T) {
	var inside, most atomic.Int32
	crowd := &behaviour{name: "crowd", execute: func(_ *scripted, r *backend.Request) {
		most.Store(max(most.Load(), inside.Add(1)))
		time.Sleep(time.Millisecond)
		inside.Add(-1)
		r.Reply(scalar("y", xOf(r)))
	}}
	f := newFixture(t, map[string]string{
		"count": `backend: "count" ` + xToY + decoupled, "crowd": `backend: "crowd" instance_group { count: 8 }` + xToY,
		"whole": strings.Replace(pipeline(xToY, "count x=x y>n", "crowd x=n y>y"), "{\n", "{ max_inflight_requests: 2\n", 1),
	}).start(with(crowd, counter(new(atomic.Int64))))
	if replies := f.streamed(message("whole", scalar("x", 100))); len(replies) != 100 || most.Load() > 2 {
		t.Errorf("got %d replies, with up to %d requests in the step", len(replies), most.Load())
	}
}

func TestReloadedStepIsPickedUpUnlessTheVersionIsPinned(t *testing.T) {
	version := &behaviour{name: "version", execute: func(s *scripted, r *backend.Request) { r.Reply(scalar("y", int32(s.spec.Version))) }}
	f := newFixture(t, map[string]string{
		"step": `backend: "version" version_policy { all {} }` + xToY, "latest": pipeline(xToY, "step x=x y>y"),
		"pinned": strings.Replace(pipeline(xToY, "step x=x y>y"), "-1", "1", 1),
	})
	f.write("step/1/weights", "")
	f.start(server.Options{Backends: []backend.Backend{version}, Models: server.ModelOptions{Explicit: true, Load: []string{"latest", "pinned"}}})
	f.write("step/2/weights", "")
	f.must(f.load("step"))
	f.expect(f.ask("latest", 0), "y[1]=[2]")
	f.expect(f.ask("pinned", 0), "y[1]=[1]")

	_, err := f.RepositoryModelUnload(t.Context(), &pb.RepositoryModelUnloadRequest{ModelName: "step"})
	f.must(err)
	f.expect(f.index(), "{latest 1 UNAVAILABLE ensemble step 0 ('step') of ensemble 'latest' is not ready}")
}
