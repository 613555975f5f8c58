package python

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/proto/inference"
)

// A mergingInstance gives its worker each batch as one request, and splits the response. Python
// then spends its time on the framework and none on the single requests.
type mergingInstance struct {
	*instance
	layout *backend.Layout
}

func (i mergingInstance) Layout() *backend.Layout { return i.layout }

func (i mergingInstance) Execute(batch []*backend.Request) {
	for len(batch) > 0 {
		n := 1
		for n < len(batch) && i.model.traits().Batched && i.layout.Fits(batch[0].Inputs, batch[n].Inputs) {
			n++
		}
		i.answer(batch[:n])
		batch = batch[n:]
	}
}

// answer ends requests that fit together. If their run fails it tries each half, so that only
// those at fault fail. A stateful model is not tried again, since the run may have changed it.
func (i mergingInstance) answer(batch []*backend.Request) {
	w := i.currentWorker()
	switch err := i.run(w, batch); {
	case err == nil:
	case len(batch) > 1 && w.alive.Err() == nil && !i.model.traits().Stateful:
		i.answer(batch[:len(batch)/2])
		i.answer(batch[len(batch)/2:])
	default:
		for _, r := range batch {
			r.Fail(cmp.Or(context.Cause(r.Context), err))
		}
	}
}

// run either answers every request or returns an error.
func (i mergingInstance) run(w *worker, batch []*backend.Request) error {
	responded := make(chan backend.Response, 1)
	merged := &backend.Request{
		Context: context.WithoutCancel(batch[0].Context), Inputs: i.layout.Merge(nil, batch), Outputs: wantedOutputs(batch),
		Sender: backend.SenderFunc(func(response backend.Response) {
			backend.Retain(response.Outputs)
			responded <- response
		}),
	}
	w.execute([]*backend.Request{merged})
	response := <-responded
	backend.Release(merged.Inputs)
	defer backend.Release(response.Outputs)
	if response.Err != nil {
		return response.Err
	}
	// A receiver may change its slice, so the outputs are split from a copy and released from the original.
	parts, err := i.layout.Split(slices.Clone(response.Outputs), batch)
	if err == nil {
		err = i.checkOutputs(parts)
	}
	if err != nil {
		return backend.Errorf(backend.Internal, "model %q: %w", i.model.spec.Config.GetName(), err)
	}
	for n, r := range batch {
		start, end := n*len(response.Outputs), (n+1)*len(response.Outputs)
		r.ComputeStart, r.ComputeEnd = merged.ComputeStart, merged.ComputeEnd
		r.Reply(parts[start:end:end]...)
	}
	return nil
}

func wantedOutputs(batch []*backend.Request) (names []string) {
	for _, r := range batch {
		for _, name := range r.Outputs {
			if !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// checkOutputs compares the requests' outputs with the config.
func (i mergingInstance) checkOutputs(outputs []backend.Tensor) error {
	config := i.model.spec.Config
	for n := range outputs {
		t := &outputs[n]
		at := slices.IndexFunc(config.GetOutput(), func(o *inference.ModelOutput) bool { return o.GetName() == t.Name })
		if at < 0 {
			continue // It is a sequence's state.
		}
		declared, shape := config.GetOutput()[at], t.Shape
		if want := backend.DataType(declared.GetDataType()); t.Type != want {
			return fmt.Errorf("the config expects the datatype %v for output '%s', but the model gives %v", want, t.Name, t.Type)
		}
		dims := declared.GetDims()
		if declared.GetReshape() != nil {
			dims = declared.GetReshape().GetShape()
		}
		if i.model.traits().Batched {
			shape = shape[1:]
		}
		if !couldBe(dims, shape) {
			return fmt.Errorf("output '%s' has the dims %v, but the config expects %v", t.Name, shape, dims)
		}
	}
	return nil
}

// couldBe reports whether a shape suits the config's dims. Triton does not compare them, and
// configs such as [1000] for [1, 1000] are common. So another rank passes if its elements fit.
func couldBe(dims, shape []int64) bool {
	if len(dims) == len(shape) {
		return backend.Fits(dims, shape)
	}
	elements, _ := backend.Elements(shape)
	fixed, _ := backend.Elements(slices.DeleteFunc(slices.Clone(dims), func(dim int64) bool { return dim < 0 }))
	return elements == fixed || slices.Contains(dims, -1) && fixed > 0 && elements%fixed == 0
}
