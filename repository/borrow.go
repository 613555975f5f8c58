package repository

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/repository/internal/folder"
)

// Infer runs one request on the highest version of a model, and returns all of its outputs, which
// are the caller's to keep. For anything more, such as a stream of responses, use Acquire.
func (r *Repository) Infer(ctx context.Context, name string, inputs ...backend.Tensor) ([]backend.Tensor, error) {
	m, err := r.Acquire(ctx, name, "", backend.Sequence{})
	if err != nil {
		return nil, err
	}
	defer m.Release()
	if m.Traits.Decoupled {
		return nil, backend.Errorf(backend.Unsupported, "model '%s' is decoupled; pass Model.Infer a Sender for its responses", name)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answer := make(chan backend.Response, 1)
	err = m.Infer(&backend.Request{Context: ctx, Inputs: inputs, Sender: backend.SenderFunc(func(response backend.Response) {
		copies := make([]backend.Tensor, len(response.Outputs))
		for i, t := range response.Outputs {
			copies[i] = backend.Tensor{Name: t.Name, Type: t.Type, Shape: t.Shape, Data: bytes.Clone(t.Data), Parameters: t.Parameters}
		}
		answer <- backend.Response{Outputs: copies, Err: response.Err}
	})})
	if err != nil {
		return nil, err
	}
	select {
	case response := <-answer:
		return response.Outputs, response.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Acquire borrows a model, which stays loaded until its Release. An empty version is the highest.
// A request that continues a sequence gets the model that holds the sequence, even if that was
// replaced meanwhile. A model that is loaded on demand is loaded first.
func (r *Repository) Acquire(ctx context.Context, name string, version string, sequence backend.Sequence) (*Model, error) {
	return r.acquire(ctx, name, version, sequence, false)
}

func (r *Repository) acquire(ctx context.Context, name string, version string, sequence backend.Sequence, nested bool) (*Model, error) {
	m, absent, err := r.borrow(name, version, sequence)
	if !absent || !r.options.OnDemand || folder.CheckName(name) != nil {
		return m, err
	}
	return r.demand(ctx, name, version, sequence, nested)
}

// demand loads a model and borrows it.
func (r *Repository) demand(ctx context.Context, name string, version string, sequence backend.Sequence, nested bool) (*Model, error) {
	var awaited *entry // It is not unloaded to make room until this caller has had its turn.
	defer func() {
		if e := awaited; e != nil {
			r.change(func(*owner) { e.callers-- })
		}
	}()
	for { // A model may be unloaded again before it is borrowed.
		m, absent, err := r.borrow(name, version, sequence)
		if !absent {
			return m, err
		}
		found, listErr := r.list(ctx)
		if listErr != nil {
			return nil, loadError(backend.Unavailable, name, listErr)
		}
		if len(found[name]) == 0 {
			return nil, err
		}
		err = r.await(ctx, name, func(o *owner, e *entry) *wish {
			if awaited == nil {
				awaited, e.callers = e, e.callers+1
			}
			if e.serves() {
				return nil
			}
			return o.ask(e, wish{cause: demanded, found: found, nested: nested})
		})
		switch {
		case err != nil && ctx.Err() != nil:
			return nil, err
		case err != nil && !errors.Is(err, errUnloaded):
			return nil, backend.Errorf(backend.Unavailable, "%w", err)
		}
	}
}

// borrow takes a model that is loaded. Absent says that it failed because no version is served.
func (r *Repository) borrow(name string, version string, sequence backend.Sequence) (m *Model, absent bool, err error) {
	for {
		s := r.snapshot()
		m, err = s.find(name, version)
		if sequence.ID != (backend.SequenceID{}) && !sequence.Start && (m == nil || !m.batcher.Holds(sequence.ID)) && s[name] != nil {
			for _, other := range slices.Concat(s[name].served, s[name].draining) {
				if other.is(version) && other.borrowIf(func() bool { return other.batcher.Holds(sequence.ID) }) {
					return other, false, nil
				}
			}
		}
		if err != nil {
			return nil, len(s.served(name)) == 0, err
		}
		// A model retires only after a snapshot without it is out, so the next look finds another.
		if m.borrowIf(func() bool { return !m.retired.Load() }) {
			return m, false, nil
		}
	}
}

// borrowIf counts the borrower before it looks, so that a drain sees either the borrower or nothing to wait for.
func (m *Model) borrowIf(condition func() bool) bool {
	m.borrowers.Add(1)
	if condition() {
		return true
	}
	m.Release()
	return false
}

// Release gives a borrowed model back.
func (m *Model) Release() {
	if m.borrowers.Add(-1); m.retired.Load() {
		select {
		case m.released <- struct{}{}:
		default:
		}
	}
}
