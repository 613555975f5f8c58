package task

import (
	"context"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"

	"github.com/x448/float16"
	"golang.org/x/sync/errgroup"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/repository"
)

// A Job is one caller's use of a pipeline.
type Job struct {
	*Pipeline
	// Field is what the caller calls its list of items, so that an error can name one as Field[3].
	Field string
	// Parameters go to the model with each request.
	Parameters backend.Parameters
	// Tokens counts those that the model was given, without padding.
	Tokens int
}

// infer runs one request and lends its outputs to use.
func infer(m *repository.Model, request backend.Request, use func(outputs []backend.Tensor) error) error {
	answer := make(chan backend.Response, 1)
	request.Sender = backend.SenderFunc(func(response backend.Response) {
		backend.Retain(response.Outputs)
		answer <- response
	})
	if err := m.Infer(&request); err != nil {
		return err
	}
	response := <-answer // A request whose context ends is answered too.
	defer backend.Release(response.Outputs)
	if response.Err != nil {
		return response.Err
	}
	return use(response.Outputs)
}

func named(tensors []backend.Tensor, name string) (*backend.Tensor, error) {
	at := slices.IndexFunc(tensors, func(t backend.Tensor) bool { return t.Name == name })
	if at < 0 {
		return nil, fmt.Errorf("the output %s is missing from a response", name)
	}
	return &tensors[at], nil
}

// inParallel does count pieces of work, a few at a time so that one job cannot fill the model's
// queue, and stops at the first error.
func (j *Job) inParallel(ctx context.Context, count int, do func(ctx context.Context, piece int) error) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(j.limits.parallel)
	for piece := 0; piece < count && running.Err() == nil; piece++ {
		group.Go(func() error { return do(running, piece) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// runModel sends one batch to the model, and lends each row of the head's output to use, with
// the size of its last dimension.
func (j *Job) runModel(ctx context.Context, inputs []backend.Tensor, use func(row int, values []float32, width int) error) error {
	rows := int(inputs[0].Shape[0])
	request := backend.Request{Context: ctx, Inputs: inputs, Outputs: []string{j.output}, Parameters: j.Parameters}
	return infer(j.model, request, func(outputs []backend.Tensor) error {
		t, err := named(outputs, j.output)
		if err != nil {
			return err
		}
		values := floats(t)
		if len(values) == 0 || len(t.Shape) < 2 || t.Shape[0] != int64(rows) {
			return fmt.Errorf("the model '%s' gave %s of the shape %v for %d rows", j.model.Name, t.Name, t.Shape, rows)
		}
		size := len(values) / rows
		for row := range rows {
			if err := use(row, values[row*size:][:size], int(t.Shape[len(t.Shape)-1])); err != nil {
				return err
			}
		}
		return nil
	})
}

func floats(t *backend.Tensor) []float32 {
	switch t.Type {
	case backend.FP32:
		return backend.Values[float32](t)
	case backend.FP16:
		values := make([]float32, len(t.Data)/2)
		for i, bits := range backend.Values[uint16](t) {
			values[i] = float16.Frombits(bits).Float32()
		}
		return values
	}
	return nil
}

// checkFinite refuses a result that JSON could not carry.
func (j *Job) checkFinite(item int, values []float32) error {
	if slices.ContainsFunc(values, func(v float32) bool { return math.IsNaN(float64(v)) || math.IsInf(float64(v), 0) }) {
		return fmt.Errorf("the model '%s' gave a number that is not finite for %s[%d]", j.model.Name, j.Field, item)
	}
	return nil
}

// rowError matches how the tokenizer and image backends blame a row of their request.
var rowError = regexp.MustCompile(`(?s)^(?:text|picture) (\d+): (.*)`)

// blame rewrites a step's error to name the caller's item. The step's request began at item first.
func (j *Job) blame(err error, first int) error {
	if err == nil {
		return nil
	}
	found := rowError.FindStringSubmatch(err.Error())
	if found == nil {
		return err
	}
	row, _ := strconv.Atoi(found[1]) // The pattern allows only digits.
	return backend.Errorf(backend.CodeOf(err), "%s[%d]: %s", j.Field, first+row, found[2])
}
