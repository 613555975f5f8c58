package repository

import (
	"errors"
	"fmt"
	"testing"
)

func TestPlan(t *testing.T) {
	served := func(steps ...string) entry {
		return entry{wanted: wanted{cause: requested}, actual: actual{files: &files{stepNames: steps}}}
	}
	in := func(phase phase, generation uint64) entry {
		return entry{
			wanted: wanted{wishes: []*wish{{generation: generation}}},
			actual: actual{load: &load{generation: generation, phase: phase, files: &files{}}},
		}
	}
	with := func(e entry, edit func(*entry)) entry {
		edit(&e)
		return e
	}
	after := func(step *wish) entry {
		return with(in(waiting, 1), func(e *entry) { e.load.steps, e.load.files.stepNames = []*wish{step}, []string{"s"} })
	}
	replaced := with(served(), func(e *entry) { e.swappedAt = 1 })
	slow := with(in(opening, 1), func(e *entry) { e.load.slow = true })

	for name, test := range map[string]struct {
		entries   map[string]entry
		shareSlow bool
		want      string
	}{
		"what is wanted is served":       {entries: map[string]entry{"m": served()}},
		"a wish begins a load":           {entries: map[string]entry{"m": with(in(reading, 1), func(e *entry) { e.load = nil })}, want: "read m;"},
		"work in progress is left alone": {entries: map[string]entry{"a": in(reading, 1), "b": in(opening, 2)}},
		"what is opened is swapped in":   {entries: map[string]entry{"m": in(opened, 1)}, want: "swap m;"},
		"an error fails a load":          {entries: map[string]entry{"m": with(in(opening, 1), func(e *entry) { e.load.err = errors.New("torn") })}, want: "fail m;"},
		"an older generation is dropped": {entries: map[string]entry{"m": with(in(opened, 1), func(e *entry) { e.wishes[0].generation = 2 })}, want: "cancel m;"},
		"a load without a wish ends":     {entries: map[string]entry{"m": with(in(opening, 1), func(e *entry) { e.wishes = nil })}, want: "cancel m;"},
		"what is unwanted drains":        {entries: map[string]entry{"m": with(served(), func(e *entry) { e.cause = unwanted })}, want: "drain m;"},

		"the oldest wish gets the slot":   {entries: map[string]entry{"a": in(waiting, 2), "b": in(waiting, 1)}, want: "open b;"},
		"a slot that is taken is awaited": {entries: map[string]entry{"a": slow, "b": in(waiting, 2)}},
		"a slow load shares its slot":     {entries: map[string]entry{"a": slow, "b": in(waiting, 2)}, shareSlow: true, want: "open b;"},
		"a nested load needs no slot":     {entries: map[string]entry{"a": slow, "b": with(in(waiting, 2), func(e *entry) { e.wishes[0].nested = true })}, want: "open b;"},

		"an ensemble waits for its step":     {entries: map[string]entry{"e": after(&wish{}), "s": served()}},
		"and opens after it":                 {entries: map[string]entry{"e": after(&wish{ended: true}), "s": served()}, want: "open e;"},
		"and fails with it":                  {entries: map[string]entry{"e": after(&wish{ended: true, err: errors.New("torn")}), "s": served()}, want: "fail e;"},
		"and fails if it has gone again":     {entries: map[string]entry{"e": after(&wish{ended: true}), "s": {}}, want: "fail e;"},
		"a replaced step is checked":         {entries: map[string]entry{"e": served("s"), "s": replaced}, want: "recheck e;"},
		"but not while another step is away": {entries: map[string]entry{"e": served("s", "away"), "s": replaced, "away": {}}},
	} {
		table, got := &table{entries: map[string]*entry{}}, ""
		for name, e := range test.entries {
			e.name, table.entries[name] = name, &e
		}
		for _, a := range plan(table, slots{count: 1, shareSlow: test.shareSlow}) {
			got += fmt.Sprintf("%s %s;", a.verb, a.entry.name)
		}
		if got != test.want {
			t.Errorf("%s: the plan is %q, want %q", name, got, test.want)
		}
	}
}
