package repository

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/nerite-server/nerite/backend"
)

// drain finalizes a model that new requests no longer find, once its requests and sequences have
// ended or the time for that has run out. Where a reload has replaced the model, that time starts
// again with each request that ends, so that a reload fails no request of a model that still works.
func (r *Repository) drain(m *Model, replaced bool) {
	limit := r.options.DrainTime
	ctx, cancel := context.WithCancelCause(r.patient)
	defer cancel(nil)
	timer := time.AfterFunc(limit, func() {
		cancel(backend.Errorf(backend.Unavailable, "model '%s' was unloaded, and the request did not end within "+
			"--model-drain-timeout-secs=%v", m.Name, limit.Seconds()))
	})
	defer timer.Stop()
	m.retired.Store(true)
	for ctx.Err() == nil {
		// A borrower may start a sequence, and a sequence may bring a borrower, so borrowers are counted on both sides.
		borrowed, sequencesEnded := m.borrowers.Load() > 0, m.openSequences()
		if !borrowed && sequencesEnded == nil && m.borrowers.Load() == 0 {
			break
		}
		select {
		case <-m.released:
			if replaced {
				timer.Reset(limit)
			}
		case <-sequencesEnded:
		case <-ctx.Done():
		}
	}
	if calls := m.calls.list(); ctx.Err() != nil && len(calls) > 0 {
		m.log.Warn("the time to drain ran out", zap.Int("requests", len(calls)))
		for _, c := range calls {
			go c.abort(context.Cause(ctx)) // It waits while the caller is behind with its reading.
		}
	}
	m.close(ctx)
	m.log.Info("unloaded")
}

// openSequences returns nil if no sequence is under way, or else a channel that is closed when none is.
func (m *Model) openSequences() <-chan struct{} {
	ended := m.batcher.SequencesEnded()
	select {
	case <-ended:
		return nil
	default:
		return ended
	}
}

// callSet holds a model's calls from their start to their end.
type callSet struct {
	mu    sync.Mutex // Guards the slice, and the index in each call.
	calls []*call
}

func (s *callSet) add(c *call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c.index, s.calls = len(s.calls), append(s.calls, c)
}

func (s *callSet) remove(c *call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := len(s.calls) - 1
	s.calls[c.index], s.calls[last].index = s.calls[last], c.index
	s.calls[last], s.calls = nil, s.calls[:last]
}

func (s *callSet) list() []*call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.calls)
}
