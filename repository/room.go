package repository

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"
)

// errNoRoom ends a load that may well succeed later, so it does not mark the model as broken.
var errNoRoom = errors.New("there is no room for it")

// usage is the owner's latest reading of an entry's models.
type usage struct {
	// served and leaving are the bytes of the versions that are ready and draining.
	served, leaving int64
	busy            bool
	lastUsed        int64
}

// growth is how many bytes a load adds. A reload counts only what it needs beyond the versions that
// it replaces, or a model of over half the limit could never be reloaded.
func (e *entry) growth() int64 { return max(0, e.load.size-e.usage.served) }

// planRoom keeps the models within Options.ModelMemory. Of the loads that could open, oldest first,
// it returns those that fit now. For the others it unloads idle models, the least recently used
// first, but only where that will be enough. Like plan it is pure.
func (t *table) planRoom(loads []*entry) (fitting []*entry, actions []action) {
	if t.memoryLimit == 0 {
		return loads, nil
	}
	// Each sum holds what is promised to loads. Kept leaves out what is leaving, held also what
	// may be unloaded, and pinned is what was asked for by name.
	var used, kept, held, pinned int64
	var idle []*entry
	for _, e := range t.entries {
		bytes := e.usage.served
		if e.load != nil && e.load.phase >= opening {
			bytes += e.growth()
		}
		used += bytes + e.usage.leaving
		verb, _ := t.next(e)
		if verb == doDrain {
			continue
		}
		if kept += bytes; e.cause == requested {
			pinned += e.usage.served
		}
		if t.held(e) {
			held += bytes
		} else if verb == "" && e.serves() && t.dispensable(e) {
			idle = append(idle, e)
		}
	}
	for _, e := range loads {
		switch need := e.growth(); {
		case e.load.size > t.memoryLimit:
			actions = append(actions, action{doFail, e, t.neverFits(e.load.size)})
		case need == 0 || used+need <= t.memoryLimit:
			fitting = append(fitting, e)
			used, kept, held = used+need, kept+need, held+need
		case pinned+need > t.memoryLimit:
			actions = append(actions, action{doFail, e, t.noRoom(need, pinned, "were asked for by name")})
		case held+need > t.memoryLimit && e.load.impatient:
			actions = append(actions, action{doFail, e, t.noRoom(need, held, "are in use")})
		default:
			if held+need <= t.memoryLimit { // Later loads must leave it the room that is coming.
				used, kept, held = used+need, kept+need, held+need
			}
			if !e.load.awaitsRoom {
				actions = append(actions, action{verb: doAwaitRoom, entry: e})
			}
		}
	}
	if kept > t.memoryLimit && len(idle) > 0 {
		oldest := slices.MinFunc(idle, func(a, b *entry) int {
			return cmp.Or(cmp.Compare(a.usage.lastUsed, b.usage.lastUsed), cmp.Compare(a.name, b.name))
		})
		actions = append(actions, action{verb: doEvict, entry: oldest})
	}
	return fitting, actions
}

// held reports whether a model must stay for now: it is in use, awaited, asked for by name, or a
// step of an ensemble that is.
func (t *table) held(e *entry) bool {
	if e.usage.busy || e.callers > 0 || e.cause == requested || len(e.wishes) > 0 {
		return true
	}
	for _, other := range t.entries {
		if slices.Contains(other.steps(), e.name) && t.held(other) {
			return true
		}
	}
	return false
}

func (t *table) neverFits(size int64) error {
	return fmt.Errorf("it takes %d bytes, so it can never fit in --max-model-memory=%d", size, t.memoryLimit)
}

func (t *table) noRoom(need, taken int64, why string) error {
	return fmt.Errorf("%w: it takes %d bytes, and models that %s hold %d of --max-model-memory=%d",
		errNoRoom, need, why, taken, t.memoryLimit)
}

const (
	// roomPatience is how long a load waits for the models in its way to become idle.
	roomPatience = 10 * time.Second
	// roomInterval is how often it looks meanwhile. Requests end without telling the owner.
	roomInterval = 10 * time.Millisecond
)

// awaitRoom has the owner plan again and again for as long as a load waits.
func (o *owner) awaitRoom(e *entry) {
	r, l, start := o.repository, e.load, time.Now()
	l.awaitsRoom = true
	o.spawn(func() {
		for waits := true; waits && r.sleep(roomInterval); {
			r.change(func(*owner) {
				waits, l.impatient = e.load == l && l.phase == waiting, time.Since(start) >= roomPatience
			})
		}
	})
}

// readUsage copies into the table what plan must know of the models.
func (o *owner) readUsage() {
	if o.memoryLimit == 0 {
		return
	}
	for _, e := range o.entries {
		e.usage = usage{}
		for _, v := range e.versions {
			switch v.state {
			case ready:
				e.usage.served += v.model.memory.Load()
				e.usage.busy = e.usage.busy || v.model.inUse()
				e.usage.lastUsed = max(e.usage.lastUsed, v.model.lastUsed.Load())
			case draining:
				e.usage.leaving += v.model.memory.Load()
			}
		}
	}
}

// acceptSize fails a load whose models turn out to be too large, and remembers their size
// for the next load of the same files.
func (o *owner) acceptSize(e *entry) {
	var size int64
	for _, m := range e.load.models {
		size += m.memory.Load()
	}
	e.measured, e.measuredFiles = size, e.load.files.fingerprint
	if o.memoryLimit > 0 && size > o.memoryLimit {
		e.load.err = o.neverFits(size)
	}
}

// measure notes how much memory the model takes: the size of its files, or what its parts and its
// steps say of themselves if that is more.
func (m *Model) measure() {
	if m.repository.options.ModelMemory == 0 {
		return
	}
	var bytes int64
	for _, instance := range m.instances {
		bytes += memoryOf(instance)
	}
	for _, step := range m.steps.loaded() {
		step.measure()
		bytes += step.memory.Load()
	}
	m.memory.Store(max(bytes+memoryOf(m.opened), m.files.fingerprint.Bytes(m.Version)))
}

func memoryOf(part any) int64 {
	if sized, ok := part.(interface{ Memory() int64 }); ok {
		return sized.Memory()
	}
	return 0
}
