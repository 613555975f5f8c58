package server_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nerite-server/nerite/backend"
	pb "github.com/nerite-server/nerite/proto/inference"
)

const (
	outputZ   = ` output { name: "z" data_type: TYPE_INT32 dims: 1 }`
	optionalW = ` input { name: "w" data_type: TYPE_INT32 dims: 1 optional: true }`
	sequences = "sequence_batching { oldest { max_candidate_sequences: 4 } max_sequence_idle_microseconds: 60000000 }"
)

func equal(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestBranchIsLeftOutWithItsOptionalInput(t *testing.T) {
	f := newFixture(t, map[string]string{
		"one": adding(1, ""), "sum": `backend: "jitter" ` + xToY + optionalW,
		"whole": pipeline(xToY+optionalW+outputZ, "one x=w y>a", "one x=a y>z", "sum x=x w=z y>y"),
	}).start(with(jitter()))
	equal(t, f.send(message("whole", scalar("x", 10), scalar("w", 5))), "y[1]=[17] z[1]=[7]")
	equal(t, f.ask("whole", 10), "y[1]=[10]")
	request := message("whole", scalar("x", 1))
	request.Outputs = []*pb.ModelInferRequest_InferRequestedOutputTensor{{Name: "z"}}
	f.expect(f.send(request), "InvalidArgument", "without the optional input 'w'")
}

func TestOutputThatAStepOmitsIsLeftOutUnlessAStepNeedsIt(t *testing.T) {
	f := newFixture(t, map[string]string{
		"one": adding(1, ""), "half": adding(1, outputZ), "sum": `backend: "jitter" ` + xToY + optionalW,
		"shown":    pipeline(xToY+outputZ, "half x=x y>y z>z"),
		"nothing":  pipeline(xToY, "half x=x z>y"),
		"optional": pipeline(xToY, "half x=x y>a z>b", "sum x=a w=b y>y"),
		"required": pipeline(xToY, "half x=x z>b", "one x=b y>y"),
	}).start(with(jitter()))
	equal(t, f.ask("shown", 1), "y[1]=[2]")
	equal(t, f.ask("nothing", 1), "")
	equal(t, f.ask("optional", 1), "y[1]=[2]")
	f.expect(f.ask("required", 1), "step 1 ('one')", "missing required input(s) ['x']")
}

func TestOutputFromBeforeADecoupledStepGoesWithEachResponse(t *testing.T) {
	counted := make(chan struct{})
	late := &behaviour{name: "late", execute: func(_ *scripted, r *backend.Request) {
		<-counted
		r.Reply(scalar("y", 9))
	}}
	twice := &behaviour{name: "twice", execute: func(_ *scripted, r *backend.Request) {
		r.Send(backend.Response{Outputs: []backend.Tensor{scalar("y", 0)}})
		r.Reply(scalar("y", 1))
		close(counted)
	}}
	f := newFixture(t, map[string]string{
		"one": adding(1, ""), "count": `backend: "count" ` + xToY + decoupled,
		"late": `backend: "late" ` + xToY, "twice": `backend: "twice" ` + xToY + decoupled,
		"whole":  pipeline(xToY+outputZ, "one x=x y>z", "count x=z y>y"),
		"beside": pipeline(xToY+outputZ, "late x=x y>z", "twice x=x y>y"),
		"nested": pipeline(xToY+outputZ, "count x=x y>z", "count x=z y>y"),
	}).start(with(counter(new(atomic.Int64)), late, twice))
	for _, c := range []struct {
		model string
		x     int32
		want  string
	}{
		{"whole", 1, "y[1]=[0] z[1]=[2], y[1]=[1] z[1]=[2]"},
		{"whole", -1, "z[1]=[0]"},
		{"beside", 0, "y[1]=[0] z[1]=[9], y[1]=[1] z[1]=[9]"},
		{"nested", 1, "z[1]=[0]"},
	} {
		equal(t, strings.Join(f.streamed(message(c.model, scalar("x", c.x))), ", "), c.want)
	}
	replies := f.streamed(message("nested", scalar("x", 3)))
	if f.expect(strings.Join(replies, ", "), "y[1]=[0] z[1]=[1]", "y[1]=[0] z[1]=[2]", "y[1]=[1] z[1]=[2]"); len(replies) != 4 {
		t.Errorf("got %q, want four responses", replies)
	}
}

// summing adds up the requests of each sequence, and negates the sum at its end.
func summing() *behaviour {
	sums := map[backend.SequenceID]int32{}
	return &behaviour{name: "summing", execute: func(_ *scripted, r *backend.Request) {
		if r.Sequence.Start {
			sums[r.Sequence.ID] = 0
		}
		sums[r.Sequence.ID] += xOf(r)
		if r.Sequence.End {
			sums[r.Sequence.ID] *= -1
		}
		r.Reply(scalar("y", sums[r.Sequence.ID]))
	}}
}

func TestStepSetsTheSequenceOfTheStepsAfterIt(t *testing.T) {
	const chunks = 100
	cut := &behaviour{name: "cut", execute: func(_ *scripted, r *backend.Request) {
		for i := range int32(chunks) {
			r.Send(backend.Response{Outputs: []backend.Tensor{scalar("y", i)}, Final: i == chunks-1,
				Parameters: backend.Parameters{"sequence_id": "talk", "sequence_start": i == 0, "sequence_end": i == chunks-1}})
		}
	}}
	flag := &behaviour{name: "flag", execute: func(_ *scripted, r *backend.Request) {
		parameters := map[int32]backend.Parameters{1: {"sequence_start": true}, 3: {"sequence_end": true}, 4: {"sequence_end": "yes"}}[xOf(r)]
		r.Send(backend.Response{Outputs: []backend.Tensor{scalar("y", xOf(r))}, Parameters: parameters, Final: true})
	}}
	f := newFixture(t, map[string]string{
		"cut": `backend: "cut" ` + xToY + decoupled, "flag": `backend: "flag" ` + xToY,
		"slow": `backend: "jitter" instance_group { count: 4 }` + xToY, "summing": `backend: "summing" ` + xToY + sequences,
		"streaming": pipeline(xToY, "cut x=x y>a", "slow x=a y>b", "summing x=b y>y"),
		"flagging":  pipeline(xToY, "flag x=x y>a", "slow x=a y>b", "summing x=b y>y"),
	}).start(with(cut, flag, jitter(), summing()))

	var want []string
	for i := range chunks - 1 {
		want = append(want, fmt.Sprintf("y[1]=[%d]", i*(i+1)/2))
	}
	equal(t, fmt.Sprint(f.streamed(message("streaming", scalar("x", 0)))), fmt.Sprint(append(want, "y[1]=[-4950]")))

	for i, want := range []string{"y[1]=[1] 7 true false", "y[1]=[3] 7 false false", "y[1]=[-6] 7 false true"} {
		response, err := f.ModelInfer(t.Context(), inSequence(message("flagging", scalar("x", int32(i+1))), 7, false, false))
		p := response.GetParameters()
		equal(t, fmt.Sprint(summary(response, err), " ", p["sequence_id"].GetInt64Param(), p["sequence_start"].GetBoolParam(), p["sequence_end"].GetBoolParam()), want)
	}
	f.expect(f.ask("flagging", 4), "step 0 ('flag')", `'sequence_end' is "yes"; expected true or false`)
}

func TestTensorIsTakenOnEitherSideOfAReshape(t *testing.T) {
	rank := &behaviour{name: "rank", execute: func(_ *scripted, r *backend.Request) {
		x := r.Input("x")
		r.Reply(backend.NewTensor("y", x.Shape, []int32{10*xOf(r) + int32(len(x.Shape))}))
	}}
	scalars := strings.ReplaceAll(xToY, "dims: 1", "dims: 1 reshape { shape: [] }")
	configs := map[string]string{}
	for name, tensors := range map[string]string{"plain": xToY, "scalar": scalars} {
		for rows, batch := range map[string]string{"0": "", "1": "max_batch_size: 4 "} {
			configs[name+rows] = `backend: "rank" ` + batch + tensors
			for _, step := range []string{"plain0", "plain1", "scalar0", "scalar1"} {
				configs[name+rows+"_"+step] = pipeline(batch+tensors, step+" x=x y>a", step+" x=a y>y")
			}
		}
	}
	f := newFixture(t, configs).start(with(rank))
	for name := range configs {
		own, step, isEnsemble := strings.Cut(name, "_")
		if !isEnsemble {
			continue
		}
		shape := map[byte][]int64{'0': {1}, '1': {1, 1}}[own[len(own)-1]]
		seen := map[string]int{"plain0": 1, "plain1": 2, "scalar0": 0, "scalar1": 1}[step]
		equal(t, name+" "+f.send(message(name, backend.NewTensor("x", shape, []int32{7}))), fmt.Sprintf("%s y%v=[%d]", name, shape, 700+11*seen))
	}
}

func TestWarmupOfAnEnsembleRunsThroughItsSteps(t *testing.T) {
	var runs atomic.Int32
	tally := &behaviour{name: "tally", execute: func(_ *scripted, r *backend.Request) { r.Reply(scalar("y", runs.Add(1))) }}
	warmup := func(dims int) string {
		return fmt.Sprintf(` model_warmup { name: "zeros" batch_size: 1 count: 3 inputs { key: "x" value { data_type: TYPE_INT32 dims: %d zero_data: true } } }`, dims)
	}
	configs := map[string]string{
		"one": adding(1, ""), "tally": `backend: "tally" ` + xToY + sequences,
		"whole": pipeline(xToY, "one x=x y>a", "tally x=a y>y") + warmup(1),
	}
	f := newFixture(t, configs).start(with(tally))
	equal(t, f.send(inSequence(message("whole", scalar("x", 0)), 1, true, true)), "y[1]=[4]")

	configs["whole"] = pipeline(xToY, "one x=x y>y") + warmup(2)
	f = newFixture(t, configs)
	f.expect(fmt.Sprint(f.tryStart(with(tally))), "load failed for model 'whole'", "failed to run warmup sample 'zeros'", "unexpected shape")
}
