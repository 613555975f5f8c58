package onnx

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/backend/onnx/internal/cores"
	"github.com/nerite-server/nerite/backend/onnx/internal/ort"
	"github.com/nerite-server/nerite/internal/cost"
)

// An instance is one more batch that may be in flight. The weights are the device's.
type instance struct {
	layout *layout
	device *device
	series *series
	costs  *cost.Model
	turn   *cores.Turn // Nil on a GPU.
	gpu    *gpuWatch

	running   sync.Mutex // Held while the runner is in use, so that Finalize cannot free it.
	runner    *ort.Runner
	canceller canceller
	finalized atomic.Bool

	// These are kept between batches to save allocations.
	live         []*backend.Request
	inputs, held []backend.Tensor
	outputs      []*output
}

var errUnloaded = backend.Errorf(backend.Unavailable, "%w", ort.ErrClosed)

func (in *instance) Layout() *backend.Layout { return in.layout.Layout }

// Cost is how the batcher learns what batches cost.
func (in *instance) Cost() *cost.Model { return in.costs }

func (in *instance) Execute(batch []*backend.Request) {
	live := in.live[:0]
	for _, r := range batch {
		if r.Context.Err() != nil {
			r.Fail(context.Cause(r.Context))
		} else {
			live = append(live, r)
		}
	}
	for rest := live; len(rest) > 0; {
		n := in.layout.together(rest)
		in.answer(rest[:n])
		rest = rest[n:]
	}
	clear(live)
	in.live = live
}

// answer ends requests that fit together. If their run fails, it tries each half, so that only
// those at fault fail, each with the error that it would get alone.
func (in *instance) answer(batch []*backend.Request) {
	switch err := in.attempt(batch); {
	case err == nil:
	case len(batch) > 1 && !in.finalized.Load() && slices.ContainsFunc(batch, isWanted):
		in.series.retries.Inc()
		in.answer(batch[:len(batch)/2])
		in.answer(batch[len(batch)/2:])
	default:
		for _, r := range batch {
			r.Fail(cmp.Or(context.Cause(r.Context), err))
		}
	}
}

func isWanted(r *backend.Request) bool { return r.Context.Err() == nil }

// attempt either answers every request or returns an error.
func (in *instance) attempt(batch []*backend.Request) (err error) {
	start := time.Now()
	in.inputs, err = in.layout.merge(in.inputs[:0], batch)
	run := cost.Run{Jobs: len(batch), Size: cost.Size{Bytes: sizeOf(in.inputs)}}
	in.outputs = in.layout.wanted(in.outputs[:0], batch)
	results := make([]backend.Tensor, len(in.outputs))
	for i, o := range in.outputs {
		results[i].Name = o.name
	}
	if err == nil && in.layout.tokens {
		err = in.runInParts(batch, in.inputs, results, &run)
	} else if err == nil {
		err = in.run(batch, in.inputs, results, &run)
	}
	backend.Release(in.inputs)
	clear(in.inputs)
	if err != nil {
		return err
	}
	// A receiver may keep and change its slice, so the results are released from a copy.
	in.held = append(in.held[:0], results...)
	defer func() {
		backend.Release(in.held)
		clear(in.held)
	}()
	parts, err := in.layout.split(results, in.outputs, batch)
	if err != nil {
		return err
	}
	run.Took += time.Since(start)
	in.learn(run, batch)
	for i, r := range batch {
		end := (i + 1) * len(results)
		r.Reply(parts[i*len(results) : end : end]...)
	}
	return nil
}

func sizeOf(tensors []backend.Tensor) (bytes int) {
	for i := range tensors {
		bytes += len(tensors[i].Data)
	}
	return bytes
}

func (in *instance) learn(run cost.Run, batch []*backend.Request) {
	filler := run.Bytes
	for _, r := range batch {
		run.Rows, filler = run.Rows+r.Rows(), filler-sizeOf(r.Inputs)
	}
	if in.layout.Length(batch[0].Inputs) > 0 {
		in.series.padding.Add(float64(filler))
	}
	if !in.layout.batched {
		return
	}
	if advice, known := in.costs.Observe(run); known {
		in.series.rows.Set(float64(advice.Rows))
	}
}

// run fills in the results, when the cores allow and with the threads that suit.
// It notes those threads in the record, and takes the wait for them off its time.
func (in *instance) run(batch []*backend.Request, inputs, results []backend.Tensor, record *cost.Run) error {
	var took time.Duration
	chosen, heavy := in.device.first, true
	if in.turn != nil {
		chosen, heavy = in.awaitTurn(record)
		defer func() { in.series.cost.Set(in.turn.End(took).Seconds()) }()
	}
	in.running.Lock()
	defer in.running.Unlock()
	if in.finalized.Load() {
		return errUnloaded
	}
	in.canceller.begin(batch, heavy)
	defer in.canceller.end()
	start := time.Now()
	err := in.runner.Run(chosen.Session, inputs, results)
	if errors.Is(err, ort.ErrClosed) && chosen != in.device.first { // It was freed just after it was chosen.
		chosen = in.device.first
		err = in.runner.Run(chosen.Session, inputs, results)
	}
	end := time.Now()
	chosen.runs.Inc()
	for _, r := range batch {
		r.ComputeStart, r.ComputeEnd = start, end
	}
	switch {
	case err == nil:
		took = end.Sub(start)
	case in.finalized.Load():
		return errUnloaded
	}
	return in.gpu.explain(err)
}

// awaitTurn returns the session to run on, and whether that is expected to take long.
func (in *instance) awaitTurn(record *cost.Run) (chosen *session, heavy bool) {
	wide, waited := in.turn.Begin(record.Bytes)
	if record.Took = -waited; waited > 0 {
		in.series.wait.Add(waited.Seconds())
	}
	heavy = !in.turn.Light()
	chosen = in.device.session(wide, heavy)
	record.Wide = wide && chosen.threading == allThreads
	return chosen, heavy
}

// Finalize interrupts any run. One long operator can outlast the context, and is then left to end.
func (in *instance) Finalize(ctx context.Context) error {
	in.finalized.Store(true)
	in.gpu.close()
	in.runner.Interrupt()
	done := make(chan struct{})
	go func() {
		defer close(done)
		in.running.Lock()
		defer in.running.Unlock()
		in.runner.Close()
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
	return nil
}
