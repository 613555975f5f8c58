package ensemble

import (
	"sync"

	"github.com/nerite-server/nerite/backend"
)

// maxWaiting bounds each of the lines below.
const maxWaiting = 16384

// A gate holds a step to max_inflight_requests, over all requests.
type gate struct {
	limit int // Zero for none.

	mu      sync.Mutex // Guards the fields below.
	inside  int
	waiting []*call
}

// enter submits the call, now or when another has left. Each call leaves once.
func (g *gate) enter(c *call) {
	var refusal error
	if g.limit > 0 {
		g.mu.Lock()
		full := g.inside >= g.limit
		if full && len(g.waiting) < maxWaiting {
			g.waiting = append(g.waiting, c)
			g.mu.Unlock()
			return
		}
		g.inside++
		g.mu.Unlock()
		if full {
			refusal = backend.Errorf(backend.Unavailable, "Exceeds maximum queue size: %d requests wait for max_inflight_requests", maxWaiting)
		}
	}
	c.submit(refusal)
}

func (g *gate) leave() {
	if g.limit == 0 {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.inside > g.limit || len(g.waiting) == 0 {
		g.inside--
		return
	}
	go g.waiting[0].submit(nil)
	g.waiting[0], g.waiting = nil, g.waiting[1:]
}

// turns starts a request of a sequence only when the one before it has reached its stateful steps.
// Otherwise it could overtake in a step with several instances.
type turns struct {
	mu    sync.Mutex // Guards the map.
	lines map[backend.SequenceID][]*run
}

func (t *turns) take(r *run) {
	id := r.request.Sequence.ID
	t.mu.Lock()
	line, busy := t.lines[id]
	if t.lines == nil {
		t.lines = map[backend.SequenceID][]*run{}
	}
	if !busy {
		t.lines[id] = nil
	} else if len(line) < maxWaiting {
		t.lines[id] = append(line, r)
	}
	t.mu.Unlock()
	if !busy {
		r.start()
	} else if len(line) >= maxWaiting {
		r.request.Fail(backend.Errorf(backend.Unavailable, "Exceeds maximum queue size: %d requests of sequence %v wait", maxWaiting, id))
	}
}

// passTurn notes that so many stateful steps have the request, and after the last starts the next.
func (r *run) passTurn(steps int) {
	r.mu.Lock()
	last := r.ordered > 0 && r.ordered <= steps
	r.ordered = max(0, r.ordered-steps)
	r.mu.Unlock()
	if !last {
		return
	}
	t, id := &r.turns, r.request.Sequence.ID
	t.mu.Lock()
	defer t.mu.Unlock()
	if line := t.lines[id]; len(line) == 0 {
		delete(t.lines, id)
	} else {
		t.lines[id] = line[1:]
		go line[0].start()
	}
}
