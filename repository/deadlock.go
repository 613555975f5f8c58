package repository

import (
	"slices"
	"sync"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/batcher"
)

// callerKey finds, in a request's context, the *host of the instance that waits for it.
type callerKey struct{}

// A waiter is an instance that can take no other batch until its calls have ended.
type waiter struct {
	host  host
	calls []*call
}

// waitGraph knows which instances wait for which models, and refuses the call that closes a circle.
type waitGraph struct {
	mu      sync.Mutex // Guards the map and its waiters.
	waiters map[host]*waiter
}

func (g *waitGraph) add(c *call) error {
	caller, _ := c.job.Context.Value(callerKey{}).(*host)
	if caller == nil || c.model.Traits.Ensemble {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.waiters == nil {
		g.waiters = map[host]*waiter{}
	}
	if c.waiter = g.waiters[*caller]; c.waiter == nil {
		c.waiter = &waiter{host: *caller}
		g.waiters[*caller] = c.waiter
	}
	c.waiter.calls = append(c.waiter.calls, c)
	if !g.isStuck(c) {
		return nil
	}
	g.drop(c)
	return backend.Errorf(backend.Unavailable, "the call from model '%s' to model '%s' would deadlock: each of the "+
		"%d instances of '%s' is waiting for a call that cannot start; raise the count in its instance_group, or break the cycle",
		caller.model.Name, c.model.Name, len(c.model.instances), c.model.Name)
}

// isStuck starts from the guess that every waiter is stuck, and strikes out those who are not
// until nothing changes.
func (g *waitGraph) isStuck(newest *call) bool {
	freed := map[host]bool{}
	stuck := func(m *Model, instance int) bool {
		return g.waiters[host{m, instance}] != nil && !freed[host{m, instance}]
	}
	blocked := func(c *call) bool {
		switch place := c.job.Place(); place {
		case batcher.Executed:
			return false
		case batcher.Waiting:
			for instance := range c.model.instances {
				if !stuck(c.model, instance) {
					return false
				}
			}
			return true
		default:
			return stuck(c.model, place)
		}
	}
	for changed := true; blocked(newest); {
		if !changed {
			return true
		}
		changed = false
		for who, w := range g.waiters {
			if !freed[who] && !slices.ContainsFunc(w.calls, blocked) {
				freed[who], changed = true, true
			}
		}
	}
	return false
}

func (g *waitGraph) remove(c *call) {
	if c.waiter != nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.drop(c)
	}
}

func (g *waitGraph) drop(c *call) {
	w := c.waiter
	if w.calls = slices.DeleteFunc(w.calls, func(other *call) bool { return other == c }); len(w.calls) == 0 {
		delete(g.waiters, w.host)
	}
}
