package cores

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/nerite-server/nerite/internal/cost"
)

// Usable returns how many cores the process may keep busy, given its affinity and cgroup quota.
func Usable() int {
	limit, _ := os.ReadFile("/sys/fs/cgroup/cpu.max") // There is no quota where there is no file.
	return usable(runtime.GOMAXPROCS(0), string(limit))
}

// usable corrects Go's own count, which a quota never takes below two.
func usable(procs int, limit string) int {
	var quota, period int
	if _, err := fmt.Sscan(limit, &quota, &period); err == nil && quota <= period {
		return 1
	}
	return procs
}

// Tuned is the Threads of a model that has both a narrow and a wide session.
const Tuned = 0

// A Model holds what is known of one model. Its numbers must not change once it has run.
type Model struct {
	// Threads is how many cores each run takes, or Tuned.
	Threads int
	// Instances is the count that the config states, or zero.
	Instances int
	// Cost is taught by each run.
	Cost cost.Model
}

func (m *Model) threads() int { return max(m.Threads, 1) }

// A Machine hands out its cores to the runs of all models.
type Machine struct {
	mu      sync.Mutex // Guards the fields below.
	load    load
	waiting []*Turn
	timer   *time.Timer
}

// NewMachine returns a Machine with that many cores.
func NewMachine(cores int) *Machine { return &Machine{load: load{cores: cores}} }

// Cores returns the number of cores.
func (m *Machine) Cores() int { return m.load.cores }

// A Turn takes one instance's runs through the Machine, one at a time.
type Turn struct {
	machine *Machine
	claim   claim
	grant   grant
	size    int
	granted chan struct{}
}

// NewTurn returns a Turn for an instance of the model.
func (m *Machine) NewTurn(model *Model) *Turn {
	return &Turn{machine: m, claim: claim{model: model}, granted: make(chan struct{}, 1)}
}

// Begin returns when a run with so many bytes of input may start, and whether it should use every
// core. End must follow.
func (t *Turn) Begin(size int) (wide bool, waited time.Duration) {
	t.size, t.claim.cost, t.grant = size, t.claim.model.Cost.Time(size), grant{}
	if t.Light() {
		return false, 0
	}
	m := t.machine
	m.mu.Lock()
	arrival := time.Now()
	m.waiting = append(m.waiting, t)
	m.dispatch(arrival)
	m.mu.Unlock()
	<-t.granted
	return t.grant.wide, t.grant.start.Sub(arrival)
}

// Light reports whether the run that began is expected to be too short to be worth managing.
func (t *Turn) Light() bool { return light(t.claim.cost) }

// End gives the cores back. It learns from how long the run took, unless that is zero, and returns
// what such a run is now expected to take on one thread.
func (t *Turn) End(took time.Duration) time.Duration {
	m, expected, threads := t.machine, t.claim.cost, 1
	if t.grant.wide {
		threads = m.Cores()
	}
	if took > 0 {
		expected = t.claim.model.Cost.ObserveTime(t.size, threads, took)
	}
	if !t.Light() {
		m.mu.Lock()
		now := time.Now()
		m.observe(now)
		i := slices.Index(m.load.running, t.grant)
		m.load.running = slices.Delete(m.load.running, i, i+1)
		m.dispatch(now)
		m.mu.Unlock()
	}
	return expected
}

func (m *Machine) observe(now time.Time) {
	if crowded(len(m.load.running)+len(m.waiting), m.load.cores) {
		m.load.crowdedAt = now
	}
}

// dispatch starts the waiting runs that may start, oldest first.
func (m *Machine) dispatch(now time.Time) {
	m.observe(now)
	var soonest time.Duration
	m.waiting = slices.DeleteFunc(m.waiting, func(t *Turn) bool {
		wide := widen(t.claim, m.load, now)
		if wait := delay(t.claim, wide, m.load, now); wait > 0 {
			if soonest == 0 || wait < soonest {
				soonest = wait
			}
			return false
		}
		t.grant = grant{model: t.claim.model, wide: wide, start: now}
		m.load.running = append(m.load.running, t.grant)
		t.granted <- struct{}{}
		return true
	})
	if m.timer != nil {
		m.timer.Stop()
		m.timer = nil
	}
	if soonest > 0 {
		m.timer = time.AfterFunc(soonest, func() {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.dispatch(time.Now())
		})
	}
}
