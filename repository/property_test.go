package repository

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/nerite-server/nerite/backend"
)

// TestAnyHistoryConverges makes random loads, unloads, edits, failures and requests overlap. Every
// call must return, a model that is only reloaded must fail no request, and in the end the models
// must be those of the files, with nothing else left. A failure prints the seed that repeats it.
func TestAnyHistoryConverges(t *testing.T) {
	scratch := t.TempDir()
	t.Setenv("TMPDIR", scratch)
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) { newHistory(t).run() })
		if left, _ := os.ReadDir(scratch); len(left) > 0 {
			t.Fatalf("the files of overrides were left: %v", left)
		}
	})
}

var modelNames = []string{"a", "b", "c", "d"}

type history struct {
	*fixture
	t       *rapid.T
	calls   sync.WaitGroup
	pending atomic.Int32
}

func newHistory(t *rapid.T) *history {
	options := Options{
		Explicit: rapid.Bool().Draw(t, "explicit"), OnDemand: rapid.Bool().Draw(t, "on demand"), Startup: []string{"steady", "a"},
		Parallel: rapid.IntRange(0, 2).Draw(t, "slots"), LoadTime: 5 * time.Second, DrainTime: 5 * time.Second,
	}
	if !options.Explicit || rapid.Bool().Draw(t, "poll") {
		options.PollInterval = 3 * time.Second
	}
	if options.OnDemand {
		options.IdleTime = 8 * time.Second
		options.ModelMemory = rapid.SampledFrom([]int64{0, 250}).Draw(t, "memory")
	}
	configs := map[string]string{"steady": adds(7), "a": adds(1), "b": wraps("a"), "c": adds(1)}
	return &history{fixture: newFixture(t, options, configs), t: t}
}

func (h *history) async(call func()) {
	h.pending.Add(1)
	h.calls.Go(func() {
		defer h.pending.Add(-1)
		call()
	})
}

func (h *history) run() {
	h.must(h.startErr)
	name := func() string { return rapid.SampledFrom(modelNames).Draw(h.t, "name") }
	load := func(name string, override backend.Override) {
		h.async(func() { _ = h.Load(context.Background(), name, override) })
	}
	h.t.Repeat(map[string]func(*rapid.T){
		"load":   func(*rapid.T) { load(name(), backend.Override{}) },
		"unload": func(t *rapid.T) { _ = h.Unload(name(), rapid.Bool().Draw(t, "dependents")) },
		"remove": func(*rapid.T) { h.remove(name()) },
		"override": func(t *rapid.T) {
			load(name(), rapid.SampledFrom([]backend.Override{addsOverride(1), wrapsOverride(name())}).Draw(t, "override"))
		},
		"edit": func(t *rapid.T) {
			how := rapid.SampledFrom([]string{"", "sleep", "fail", "hang", "load " + name()}).Draw(t, "initialize")
			h.write(name(), rapid.SampledFrom([]string{adds(1, "initialize", how, "memory", "100"), wraps(name()), "broken"}).Draw(t, "config"))
		},
		"request": func(t *rapid.T) {
			name, x := name(), rapid.SampledFrom([]int32{0, slowX}).Draw(t, "x")
			h.async(func() {
				if got := h.ask(name, x); strings.HasPrefix(got, "y=") && got != fmt.Sprintf("y=%d;", x+1) {
					t.Errorf("%s answered %d with %s", name, x, got)
				}
			})
		},
		"reload under load": func(*rapid.T) {
			h.async(func() { h.expect(h.ask("steady", slowX), "y=-93;") })
			h.write("steady", adds(7))
			load("steady", backend.Override{})
			h.async(func() { h.expect(h.ask("steady", 0), "y=7;") })
		},
		"wait": func(t *rapid.T) {
			time.Sleep(time.Duration(rapid.IntRange(0, 40).Draw(t, "tenths")) * 100 * time.Millisecond)
		},
		"": func(*rapid.T) { h.checkGraph() },
	})
	for waited := 0; h.pending.Load() > 0; waited++ {
		if time.Sleep(time.Second); waited == 1000 {
			h.t.Fatalf("%d calls never returned; the index is %s", h.pending.Load(), h.index())
		}
	}
	h.calls.Wait()
	h.checkConvergence()
}

func (h *history) checkGraph() {
	h.change(func(o *owner) {
		for name, e := range o.entries {
			if err := o.checkEdges(name, e.edges()...); err != nil {
				h.t.Errorf("the graph has a cycle: %v", err)
			}
		}
	})
}

func (h *history) checkConvergence() {
	for i, name := range modelNames {
		h.write(name, adds(10+i))
	}
	time.Sleep(time.Minute)
	for i, name := range modelNames {
		if h.options.Explicit {
			h.must(h.load(name))
		}
		h.expect(h.ask(name, 0), fmt.Sprintf("y=%d;", 10+i))
	}
	synctest.Wait()
	h.expectInstances(len(h.snapshot().models(false)))
	for name, v := range h.snapshot() {
		unsettled := func(v version) bool { return v.state != ready && v.state != unloaded }
		if v.loading || v.failure != nil || len(v.versions) > 1 || slices.ContainsFunc(v.versions, unsettled) {
			h.t.Errorf("%s has not settled: %+v", name, v)
		}
	}
}
