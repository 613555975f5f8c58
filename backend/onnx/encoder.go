package onnx

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"go.uber.org/zap"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/backend/onnx/internal/ort"
	"github.com/nerite-server/nerite/backend/onnx/internal/signature"
	"github.com/nerite-server/nerite/internal/cost"
)

const (
	attentionMask = "attention_mask"
	// mostTokens bounds a run of a text encoder, padding included. A larger one is no quicker for
	// each token on a CPU, and the runtime keeps the memory that it took.
	mostTokens = 2048
	// paddingTolerance is how far padding may move an answer, as a share of its largest element.
	paddingTolerance = 1e-4
)

// isEncoder reports whether a model takes nothing but rows of tokens, with a mask.
func isEncoder(file *signature.Signature) bool {
	inputs := served(file.Inputs)
	return signature.Find(inputs, attentionMask) != nil && !slices.ContainsFunc(inputs, func(v signature.Value) bool {
		return !slices.Equal(v.Shape, []int64{-1, -1}) || v.Type != backend.Int64 && v.Type != backend.Int32
	})
}

// withinTokens returns how many of the first requests fit in the budget of tokens, and at least one.
func withinTokens(requests []*backend.Request) int {
	var rows, length int64
	for i, r := range requests {
		rows, length = rows+int64(r.Rows()), max(length, r.Inputs[0].Shape[1])
		if i > 0 && rows*length > mostTokens {
			return i
		}
	}
	return len(requests)
}

// runInParts is run for a text encoder. A request above the budget of tokens runs some rows at a time.
func (in *instance) runInParts(batch []*backend.Request, inputs, results []backend.Tensor, record *cost.Run) error {
	rows, step := inputs[0].Shape[0], max(1, mostTokens/max(1, inputs[0].Shape[1]))
	if rows <= step || sizeOf(inputs) == 0 {
		return in.run(batch, inputs, results, record)
	}
	start := batch[0].ComputeStart
	for first := int64(0); first < rows; first += step {
		if !slices.ContainsFunc(batch, isWanted) {
			return context.Canceled
		}
		some, made := rowsOf(inputs, first, min(step, rows-first)), make([]backend.Tensor, len(results))
		for i := range made {
			made[i].Name = results[i].Name
		}
		part := cost.Run{Size: cost.Size{Bytes: sizeOf(some)}}
		if err := in.run(batch, some, made, &part); err != nil {
			return err
		}
		record.Wide, record.Took = part.Wide, record.Took+part.Took
		for i, t := range made {
			if first == 0 {
				start = batch[0].ComputeStart
				results[i].Type, results[i].Shape = t.Type, slices.Concat([]int64{rows}, t.Shape[1:])
				results[i].Data = make([]byte, 0, int64(len(t.Data))/step*rows)
			}
			results[i].Data = append(results[i].Data, t.Data...)
		}
		backend.Release(made)
	}
	batch[0].ComputeStart = start
	return nil
}

// rowsOf returns views of some rows of each of an encoder's inputs.
func rowsOf(inputs []backend.Tensor, first, count int64) (views []backend.Tensor) {
	for _, t := range inputs {
		row := t.Shape[1] * int64(t.Type.Size())
		views = append(views, backend.Tensor{Name: t.Name, Type: t.Type, Shape: []int64{count, t.Shape[1]}, Data: t.Data[first*row : (first+count)*row]})
	}
	return views
}

// padIfHarmless lets a text encoder's requests of different lengths share a batch, if trying it
// shows that the mask hides the padding. It must end before the first instance is made.
func (m *model) padIfHarmless(ctx context.Context, s *ort.Session) {
	config := m.spec.Config
	_, chosen := config.Parameters[padInputs]
	if d := config.GetDynamicBatching(); !m.encoder || chosen || d == nil || d.PreserveOrdering || len(m.layout.outputs) == 0 {
		return
	}
	padded, err := m.tryPadding(ctx, s)
	if err != nil {
		m.spec.Log.Info("only requests of one length share a batch", zap.NamedError("because", err))
		return
	}
	m.layout.Layout = padded
}

// tryPadding runs made-up texts alone and then padded in one batch, and compares the answers.
func (m *model) tryPadding(ctx context.Context, s *ort.Session) (*backend.Layout, error) {
	runner, err := ort.NewRunner(nil)
	if err != nil {
		return nil, err
	}
	var made []backend.Tensor
	defer func() { backend.Release(made); runner.Close() }()
	run := func(inputs []backend.Tensor) ([]backend.Tensor, error) {
		results := make([]backend.Tensor, len(m.layout.outputs))
		for i, o := range m.layout.outputs {
			results[i].Name = o.name
		}
		if err := context.Cause(ctx); err != nil {
			return nil, err
		}
		if err := runner.Run(s, inputs, results); err != nil {
			return nil, fmt.Errorf("the model does not take made-up tokens: %w", err)
		}
		made = append(made, results...)
		return results, nil
	}
	var batch []*backend.Request
	var alone []backend.Tensor
	for _, length := range []int{3, 10, 29} {
		batch = append(batch, &backend.Request{Inputs: m.sampleText(length)})
		results, err := run(batch[len(batch)-1].Inputs)
		if err != nil {
			return nil, err
		}
		alone = append(alone, results...)
	}
	layout := backend.NewLayout(m.spec.Config, paddingFor(batch[0].Inputs, alone))
	inputs := layout.Merge(nil, batch)
	defer backend.Release(inputs)
	together, err := run(inputs)
	if err == nil {
		together, err = layout.Split(together, batch)
	}
	if err == nil && !slices.EqualFunc(alone, together, nearlyEqual) {
		err = errors.New("padding under the attention mask changes the answers")
	}
	return layout, err
}

// sampleText returns the inputs for a text whose tokens are low enough for any vocabulary, and are
// none of the very lowest, which usually have special meanings.
func (m *model) sampleText(length int) (inputs []backend.Tensor) {
	for _, input := range m.spec.Config.Input {
		kind := backend.DataType(input.DataType)
		t := backend.Tensor{Name: input.Name, Type: kind, Shape: []int64{1, int64(length)}, Data: make([]byte, length*kind.Size())}
		for i := range length {
			switch low := &t.Data[i*kind.Size()]; input.Name {
			case attentionMask:
				*low = 1
			case "token_type_ids", "segment_ids":
			case "position_ids":
				*low = byte(i)
			default:
				*low = byte(4 + (7*i+length)%16)
			}
		}
		inputs = append(inputs, t)
	}
	return inputs
}

// paddingFor fills every input with zeros, and trims each axis of an output that grew with the text.
// The answers are those of several texts, one after the other.
func paddingFor(inputs, answers []backend.Tensor) backend.Padding {
	p := backend.Padding{Axes: map[string]int{}, Fill: map[string][]byte{}, Trim: map[string][]int{}, Mask: attentionMask}
	for _, t := range inputs {
		p.Axes[t.Name], p.Fill[t.Name] = 1, make([]byte, t.Type.Size())
	}
	first := map[string][]int64{}
	for _, t := range answers {
		if first[t.Name] == nil {
			first[t.Name] = t.Shape
		}
		for axis, dim := range t.Shape {
			if axis < len(first[t.Name]) && dim != first[t.Name][axis] && !slices.Contains(p.Trim[t.Name], axis) && t.Type != backend.Bytes {
				p.Trim[t.Name] = append(p.Trim[t.Name], axis)
			}
		}
	}
	return p
}

// nearlyEqual allows for rounding in FP32, and for no difference in any other type.
func nearlyEqual(a, b backend.Tensor) bool {
	if !slices.Equal(a.Shape, b.Shape) || a.Type != backend.FP32 {
		return slices.Equal(a.Shape, b.Shape) && bytes.Equal(a.Data, b.Data)
	}
	var largest, furthest float64
	others := backend.Values[float32](&b)
	for i, x := range backend.Values[float32](&a) {
		largest, furthest = max(largest, math.Abs(float64(x))), max(furthest, math.Abs(float64(x-others[i])))
	}
	return furthest <= paddingTolerance*largest
}
