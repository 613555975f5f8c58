package batcher

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/proto/inference"
)

// sequenceTensors makes the control and state inputs that the server adds to a sequence's requests.
type sequenceTensors struct {
	model    string
	batched  bool
	shape    []int64 // Of a control.
	controls []control
	states   []*inference.ModelSequenceBatching_State
	initial  []backend.Tensor
	declared map[string]bool // The outputs that clients may see.
}

type control struct {
	name string
	*inference.ModelSequenceBatching_Control
}

func newSequenceTensors(config *inference.ModelConfig, initial []backend.Tensor) sequenceTensors {
	t := sequenceTensors{
		model: config.GetName(), batched: backend.TraitsOf(config).Batched, shape: []int64{1},
		states: config.GetSequenceBatching().GetState(), initial: initial, declared: map[string]bool{},
	}
	if t.batched {
		t.shape = []int64{1, 1}
	}
	for _, input := range config.GetSequenceBatching().GetControlInput() {
		for _, c := range input.GetControl() {
			t.controls = append(t.controls, control{input.GetName(), c})
		}
	}
	for _, output := range config.GetOutput() {
		t.declared[output.GetName()] = true
	}
	return t
}

func (t *sequenceTensors) find(kind inference.ModelSequenceBatching_Control_Kind) *control {
	if i := slices.IndexFunc(t.controls, func(c control) bool { return c.GetKind() == kind }); i >= 0 {
		return &t.controls[i]
	}
	return nil
}

func (t *sequenceTensors) hasReadyControl() bool {
	return t.find(inference.ModelSequenceBatching_Control_CONTROL_SEQUENCE_READY) != nil
}

// idControl returns the input that carries the sequence's id and its type, which is zero without one.
func (t *sequenceTensors) idControl() (string, backend.DataType) {
	if c := t.find(inference.ModelSequenceBatching_Control_CONTROL_SEQUENCE_CORRID); c != nil {
		return c.name, backend.DataType(c.GetDataType())
	}
	return "", 0
}

// makeID returns the n-th id for an iterative request that brought none.
func (t *sequenceTensors) makeID(n uint64) backend.SequenceID {
	if _, kind := t.idControl(); kind == backend.Bytes {
		return backend.SequenceID{Text: strconv.FormatUint(n, 10)}
	}
	return backend.SequenceID{Number: n%math.MaxInt32 + 1}
}

func (t *sequenceTensors) checkID(id backend.SequenceID) error {
	name, kind := t.idControl()
	fits := id.Text == ""
	switch kind {
	case 0:
		return nil
	case backend.Bytes:
		fits = !fits
	case backend.Int32:
		fits = fits && id.Number <= math.MaxInt32
	case backend.Uint32:
		fits = fits && id.Number <= math.MaxUint32
	case backend.Int64:
		fits = fits && id.Number <= math.MaxInt64
	}
	if fits {
		return nil
	}
	phrase, given := "", backend.Uint64
	if id.Text != "" {
		given = backend.Bytes
	}
	if given == backend.Bytes || kind == backend.Bytes {
		phrase = fmt.Sprintf("sequence batching control '%s' data-type is '%v', but model '%s' expects '%v': ", name, given, t.model, kind)
	}
	return backend.Errorf(backend.InvalidArgument,
		"%ssequence id %v does not fit the control input '%s' of model '%s', which is %v", phrase, id, name, t.model, kind)
}

// stateFor returns the state that the job would get if it ran next.
func (t *sequenceTensors) stateFor(job *Job) []backend.Tensor {
	if job.Sequence.Start {
		return t.initial
	}
	return job.sequence.state
}

// attach adds the controls and the state to a job that is about to run. The job holds the state
// until it ends.
func (t *sequenceTensors) attach(job *Job) {
	q := job.sequence
	if job.Sequence.Start {
		backend.Release(q.state)
		q.state = slices.Clone(t.initial)
	}
	backend.Retain(q.state)
	job.Inputs = slices.Concat(job.Inputs, t.controlsFor(job.Sequence, true), q.state)
	for _, state := range t.states {
		if !slices.Contains(job.Outputs, state.GetOutputName()) {
			job.Outputs = append(slices.Clip(job.Outputs), state.GetOutputName())
		}
	}
}

// filler returns a job with zeros in the shapes of another, and every control false.
func (t *sequenceTensors) filler(like *Job) *Job {
	zeros := func(tensors []backend.Tensor) []backend.Tensor {
		blank := make([]backend.Tensor, len(tensors))
		for i, tensor := range tensors {
			blank[i] = backend.Zeros(tensor.Name, tensor.Type, tensor.Shape)
		}
		return blank
	}
	job := &Job{Rows: 1, filler: true, batcher: like.batcher}
	job.Request = backend.Request{Context: context.Background(), Outputs: like.Outputs, Sender: job}
	job.Inputs = slices.Concat(zeros(like.Inputs[:like.own]), t.controlsFor(backend.Sequence{}, false),
		zeros(like.Inputs[like.own+len(t.controls):]))
	return job
}

func (t *sequenceTensors) controlsFor(sequence backend.Sequence, ready bool) []backend.Tensor {
	tensors := make([]backend.Tensor, len(t.controls))
	for i, c := range t.controls {
		switch c.GetKind() {
		case inference.ModelSequenceBatching_Control_CONTROL_SEQUENCE_START:
			tensors[i] = c.flag(t.shape, sequence.Start)
		case inference.ModelSequenceBatching_Control_CONTROL_SEQUENCE_END:
			tensors[i] = c.flag(t.shape, sequence.End)
		case inference.ModelSequenceBatching_Control_CONTROL_SEQUENCE_READY:
			tensors[i] = c.flag(t.shape, ready)
		default:
			tensors[i] = c.id(t.shape, sequence.ID)
		}
	}
	return tensors
}

func (c control) flag(shape []int64, on bool) backend.Tensor {
	i := 0
	if on {
		i = 1
	}
	switch {
	case len(c.GetInt32FalseTrue()) > 0:
		return backend.NewTensor(c.name, shape, c.GetInt32FalseTrue()[i:i+1])
	case len(c.GetFp32FalseTrue()) > 0:
		return backend.NewTensor(c.name, shape, c.GetFp32FalseTrue()[i:i+1])
	}
	return backend.NewTensor(c.name, shape, c.GetBoolFalseTrue()[i:i+1])
}

func (c control) id(shape []int64, id backend.SequenceID) backend.Tensor {
	kind := backend.DataType(c.GetDataType())
	if kind == backend.Bytes {
		return backend.NewStrings(c.name, shape, []string{id.Text})
	}
	data := binary.LittleEndian.AppendUint64(nil, id.Number)[:kind.Size()]
	return backend.Tensor{Name: c.name, Type: kind, Shape: shape, Data: data}
}

// split takes the new state out of a response, under the names of the inputs that it will become.
// A state that does not fit its config turns the response into an error.
func (t *sequenceTensors) split(job *Job, response backend.Response) ([]backend.Tensor, backend.Response) {
	if len(t.states) == 0 || response.Err != nil {
		return nil, response
	}
	var state, visible []backend.Tensor
	for _, output := range response.Outputs {
		i := slices.IndexFunc(t.states, func(s *inference.ModelSequenceBatching_State) bool {
			return s.GetOutputName() == output.Name
		})
		if i < 0 || t.declared[output.Name] {
			visible = append(visible, output)
		}
		if i < 0 {
			continue
		}
		if err := t.checkState(t.states[i], &output); err != nil {
			response.Outputs, response.Err = nil, fmt.Errorf("sequence %v: %w", job.Sequence.ID, err)
			return nil, response
		}
		output.Name = t.states[i].GetInputName()
		state = append(state, output)
	}
	response.Outputs = visible
	return state, response
}

func (t *sequenceTensors) checkState(want *inference.ModelSequenceBatching_State, got *backend.Tensor) error {
	dims, kind := want.GetDims(), backend.DataType(want.GetDataType())
	if t.batched {
		dims = append([]int64{1}, dims...)
	}
	if got.Type != kind || !backend.Fits(dims, got.Shape) {
		return fmt.Errorf("model '%s' returned the state '%s' as %v %v, but its config says %v %v",
			t.model, got.Name, got.Type, got.Shape, kind, dims)
	}
	return nil
}
