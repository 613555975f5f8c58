package repository

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/repository/internal/folder"
)

// The table says of every model what is wanted and what is the case. Only the owner's goroutine
// touches it, or anything that it points to but files and Models. Others read a snapshot.
type table struct {
	entries map[string]*entry
	// clock numbers the wishes and the swaps, so that their order is known.
	clock    uint64
	stopping bool
	// memoryLimit is Options.ModelMemory.
	memoryLimit int64
}

func (t *table) tick() uint64 {
	t.clock++
	return t.clock
}

func (t *table) entry(name string) *entry {
	if t.entries[name] == nil {
		t.entries[name] = &entry{name: name}
	}
	return t.entries[name]
}

// An entry is what is known under one model name.
type entry struct {
	name string
	wanted
	actual
}

// wanted is written by the flags, the API, the poller, demand and idleness.
type wanted struct {
	cause cause
	// wishes are the loads to make, one at a time and in this order.
	wishes []*wish
	// callers counts the requests that wait for a load on demand, until they have borrowed the model.
	callers int
}

// cause is why a model is served. A stronger one replaces a weaker.
type cause int

const (
	unwanted  cause = iota
	demanded        // By a request.
	needed          // By an ensemble.
	requested       // By name, or as part of the repository.
)

// A wish asks for a model to be brought up to date with its files.
type wish struct {
	// generation rises when the files change under the load, which then starts again.
	generation uint64
	// cause becomes the model's if the load succeeds.
	cause    cause
	found    listing
	override backend.Override
	// retry loads even the very files that have failed before.
	retry bool
	// nested is set if a model waits for the load, perhaps while it holds the last load slot.
	nested bool
	// recheck reads nothing, and opens a served ensemble again because one of its steps was replaced.
	recheck bool

	ended bool
	err   error
	done  chan struct{} // Closed once the snapshot shows the outcome.
}

// actual is written by the results of loads and drains.
type actual struct {
	versions []version
	// files are those of the ready versions, or nil if there is none.
	files *files
	load  *load

	// tried is the fingerprint of the files that were read last, and triedSteps says that they name steps.
	tried      folder.Fingerprint
	triedSteps bool
	// failure is that of the latest load, and misfit that of the latest recheck.
	failure, misfit error
	// These are readings of the table's clock.
	swappedAt, checkedAt, failedAt uint64

	usage usage
	// measured is how many bytes the latest load came to take, and measuredFiles what it loaded.
	measured      int64
	measuredFiles folder.Fingerprint
}

// A load is the attempt to fulfil an entry's first wish.
type load struct {
	generation uint64
	phase      phase
	ctx        context.Context
	cancel     context.CancelFunc
	// took leaves out the waits for steps and for a slot, which the time limit does not cover.
	took time.Duration
	slow bool
	// err fails the load, in any phase.
	err error

	files *files
	// size is how many bytes the new versions are expected to take.
	size int64
	// awaitsRoom is set once it has not fitted, and impatient once that has lasted too long.
	awaitsRoom, impatient bool
	// steps are the loads of an ensemble's steps.
	steps []*wish
	// waits names the models for whose loads this model's own code is waiting.
	waits []string
	// openedAt is the table's clock when opening began.
	openedAt uint64
	models   []*Model // The new versions.
}

type phase int

const (
	reading phase = iota // The folder is being fetched and read.
	waiting              // For the steps to load, and then for room and a slot.
	opening              // The backend opens, initializes and warms up the new versions.
	opened
)

// A version is one life of a version number. A reload gives the number a second one.
type version struct {
	number int64
	state  state
	model  *Model // Set while it is ready or draining.
}

type state string

const (
	loading  state = "loading"
	ready    state = "ready"
	draining state = "draining"
	failed   state = "failed"
	unloaded state = "unloaded"
)

var moves = map[state][]state{
	loading:  {ready, failed, unloaded},
	ready:    {draining},
	draining: {unloaded},
	failed:   {unloaded},
}

func (v *version) move(to state) {
	if !slices.Contains(moves[v.state], to) {
		panic(fmt.Sprintf("repository: a version cannot go from %s to %s", v.state, to))
	}
	if v.state = to; to == unloaded {
		v.model = nil
	}
}

func (a *actual) moveAll(from, to state) {
	for i := range a.versions {
		if a.versions[i].state == from {
			a.versions[i].move(to)
		}
	}
	a.forget()
}

// forget drops the lives that are over, except the one that the index shows for its number.
func (a *actual) forget() {
	var kept []version
	for i, v := range a.versions {
		outranks := func(other version) bool {
			return other.number == v.number && other.state != loading && other.state != unloaded
		}
		follows := func(other version) bool { return other.number == v.number && other.state == unloaded }
		if v.state != unloaded || !slices.ContainsFunc(a.versions, outranks) && !slices.ContainsFunc(a.versions[i+1:], follows) {
			kept = append(kept, v)
		}
	}
	a.versions = kept
}

// models returns those in a state, in rising order of version.
func (a *actual) models(in state) (models []*Model) {
	for _, v := range a.versions {
		if v.state == in {
			models = append(models, v.model)
		}
	}
	slices.SortFunc(models, func(a, b *Model) int { return int(a.Version - b.Version) })
	return models
}

func (a *actual) serves() bool { return a.files != nil }
