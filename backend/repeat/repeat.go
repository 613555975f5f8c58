// Package repeat is the backend of Triton's decoupled example, repeat_int32, and shows how a Go
// model is written.
//
// For each i, a request is answered with IN[i] as OUT and i as IDX, DELAY[i] milliseconds after
// the answer before. The instance takes its next request after WAIT milliseconds.
package repeat

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/proto/inference"
)

// New returns the backend named "repeat".
func New() backend.Backend { return repeat{} }

type repeat struct{}

func (repeat) Info() backend.Info { return backend.Info{Name: "repeat"} }

func (repeat) Open(_ context.Context, spec backend.Spec) (backend.Model, error) {
	const signed, unsigned = inference.DataType_TYPE_INT32, inference.DataType_TYPE_UINT32
	config := spec.Config
	errs := []error{
		expect("input", config.GetInput(), map[string]inference.DataType{"IN": signed, "DELAY": unsigned, "WAIT": unsigned}),
		expect("output", config.GetOutput(), map[string]inference.DataType{"OUT": signed, "IDX": unsigned}),
	}
	if config.GetMaxBatchSize() != 0 {
		errs = append(errs, &backend.ConfigError{Field: "max_batch_size", Message: "the repeat backend does not batch; write 0"})
	}
	if !config.GetModelTransactionPolicy().GetDecoupled() {
		errs = append(errs, &backend.ConfigError{Field: "model_transaction_policy", Message: "write model_transaction_policy { decoupled: true }"})
	}
	return repeat{}, errors.Join(errs...)
}

type tensorConfig interface {
	GetName() string
	GetDataType() inference.DataType
}

func expect[T tensorConfig](field string, declared []T, want map[string]inference.DataType) error {
	misfit := func(t T) bool { return want[t.GetName()] != t.GetDataType() }
	if len(declared) != len(want) || slices.ContainsFunc(declared, misfit) {
		return &backend.ConfigError{Field: field, Message: fmt.Sprintf("the repeat backend needs exactly these: %v", want)}
	}
	return nil
}

func (repeat) Initialize(context.Context, backend.InstanceSpec) (backend.Instance, error) {
	i := &instance{}
	i.alive, i.stop = context.WithCancel(context.Background())
	return i, nil
}

func (repeat) Close() error { return nil }

type instance struct {
	alive   context.Context
	stop    context.CancelFunc
	streams sync.WaitGroup
}

func (i *instance) Execute(batch []*backend.Request) {
	for _, request := range batch {
		in, delay, wait := request.Input("IN"), request.Input("DELAY"), request.Input("WAIT")
		if in == nil || delay == nil || wait == nil || len(in.Data) != len(delay.Data) || len(wait.Data) != 4 {
			request.Fail(backend.Errorf(backend.InvalidArgument, "expected IN and DELAY shape to match, and one element in WAIT"))
			continue
		}
		// The inputs are gone once the request ends, which may be as soon as the goroutine starts.
		ctx, hold := request.Context, backend.Values[uint32](wait)[0]
		i.streams.Go(func() { i.emit(request, backend.Values[int32](in), backend.Values[uint32](delay)) })
		_ = i.sleep(ctx, hold) // The stream reports a cancellation.
	}
}

func (i *instance) emit(request *backend.Request, items []int32, delays []uint32) {
	one := []int64{1}
	for index, item := range items {
		if err := i.sleep(request.Context, delays[index]); err != nil {
			request.Fail(err)
			return
		}
		request.Send(backend.Response{Outputs: []backend.Tensor{
			backend.NewTensor("OUT", one, []int32{item}), backend.NewTensor("IDX", one, []uint32{uint32(index)}),
		}})
	}
	request.Send(backend.Response{Final: true})
}

func (i *instance) sleep(ctx context.Context, milliseconds uint32) error {
	if milliseconds > 0 {
		select {
		case <-time.After(time.Duration(milliseconds) * time.Millisecond):
		case <-ctx.Done():
		case <-i.alive.Done():
		}
	}
	if i.alive.Err() != nil {
		return backend.Errorf(backend.Unavailable, "the model was unloaded")
	}
	return ctx.Err()
}

func (i *instance) Finalize(context.Context) error {
	i.stop()
	i.streams.Wait()
	return nil
}
