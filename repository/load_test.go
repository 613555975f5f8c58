package repository

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nerite-server/nerite/backend"
)

// scenario runs a test in a bubble, on a repository that has been started.
func scenario(t *testing.T, options Options, configs map[string]string, test func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newFixture(t, options, configs)) })
}

var explicit = Options{Explicit: true}

func TestOverrideCannotMakeAnEnsembleContainItself(t *testing.T) {
	scenario(t, explicit, map[string]string{"leaf": adds(1), "inner": wraps("leaf"), "outer": wraps("inner")}, func(f *fixture) {
		f.must(f.Load(context.Background(), "inner", wrapsOverride("leaf")))
		f.must(f.Load(context.Background(), "outer", wrapsOverride("inner")))
		f.expect(f.Load(context.Background(), "inner", wrapsOverride("inner")), "circular dependency: inner needs inner")
		f.expect(f.Load(context.Background(), "inner", wrapsOverride("outer")), "inner needs outer needs inner")
		f.expect(f.Load(context.Background(), "leaf", wrapsOverride("outer")), "leaf needs outer needs inner needs leaf")
		f.expect(f.ask("outer", 1), "y=2;")
	})
}

func TestEnsemblesThatContainEachOtherBothFail(t *testing.T) {
	scenario(t, Options{}, map[string]string{"a": wraps("b"), "b": wraps("a"), "fine": adds(1)}, func(f *fixture) {
		f.expect(f.startErr, "failed to load 'a'", "failed to load 'b'", "circular dependency")
		f.expect(f.ask("fine", 1), "y=2;")
	})
}

func TestModelsThatLoadEachOtherGetAnError(t *testing.T) {
	configs := map[string]string{"a": adds(1, "initialize", "load b"), "b": adds(1, "initialize", "load a"), "self": adds(1, "initialize", "load self")}
	scenario(t, explicit, configs, func(f *fixture) {
		f.expect(f.load("a"), "b needs a needs b")
		a, b := begin(func() error { return f.load("a") }), begin(func() error { return f.load("b") })
		f.expect(a(), "circular dependency")
		f.expect(b(), "circular dependency")
		f.expect(f.load("self"), "itself while it is loading")
	})
}

func TestLoadOnDemandThatComesBackThroughOtherModelsGetsAnError(t *testing.T) {
	configs := map[string]string{"a": adds(1, "initialize", "call relay"), "relay": adds(1, "call", "whole"), "whole": wraps("a")}
	scenario(t, Options{OnDemand: true}, configs, func(f *fixture) {
		f.expect(f.ask("a", 0), "whole needs a needs whole")
	})
}

func TestModelThatHoldsTheOnlySlotCanLoadAnother(t *testing.T) {
	configs := map[string]string{"a": adds(1, "initialize", "load whole"), "whole": wraps("step"), "step": adds(2)}
	scenario(t, Options{Explicit: true, Parallel: 1}, configs, func(f *fixture) {
		a := begin(func() error { return f.load("a") })
		whole := begin(func() error { return f.load("whole") }) // Its step is already waiting for the slot.
		f.must(a())
		f.must(whole())
		f.expect(f.ask("whole", 0), "y=2;")
	})
}

func TestLoadFailsAtItsTimeLimit(t *testing.T) {
	for _, how := range []string{"hang", "wedge"} {
		configs := map[string]string{"m": adds(1), "whole": wraps("m")}
		scenario(t, Options{Explicit: true, LoadTime: time.Minute}, configs, func(f *fixture) {
			f.must(f.load("m"))
			f.write("m", adds(2, "initialize", how))
			start := time.Now()
			f.expect(f.load("whole"), "failed to load 'm'", "--model-load-timeout-secs=60")
			f.expect(time.Since(start) == time.Minute, "true")
			f.expect(f.ask("m", 0), "y=1;")
			f.expect(f.index(), "m 1 READY the latest load failed", "whole 1 UNAVAILABLE")
		})
	}
}

func TestWaitForASlotDoesNotCountAgainstTheTimeLimit(t *testing.T) {
	slow := adds(1, "initialize", "sleep")
	scenario(t, Options{Parallel: 1, LoadTime: 1500 * time.Millisecond}, map[string]string{"a": slow, "b": slow, "c": slow}, func(f *fixture) {
		f.must(f.startErr)
		f.expect(time.Now().Second(), "3") // The bubble's clock starts at midnight.
	})
}

func TestUnloadEndsALoadAndItsLateResultIsFinalized(t *testing.T) {
	scenario(t, explicit, map[string]string{"m": adds(1, "initialize", "wedge")}, func(f *fixture) {
		first := begin(func() error { return f.load("m") })
		f.expect(f.index(), "m 1 LOADING;")
		f.must(f.Unload("m", false))
		f.expect(first(), "unloaded meanwhile")
		f.expect(f.index(), "m 1 UNAVAILABLE unloaded;")
		f.write("m", adds(2))
		f.must(f.load("m"))
		f.fake.wedge <- struct{}{}
		f.expectInstances(1)
		f.expect(f.ask("m", 0), "y=2;")
	})
}

func TestLoadOfMendedFilesTakesOverFromOneThatHangs(t *testing.T) {
	scenario(t, explicit, map[string]string{"m": adds(1, "initialize", "hang")}, func(f *fixture) {
		first := begin(func() error { return f.load("m") })
		f.write("m", adds(2))
		f.must(f.load("m"))
		f.must(first())
		f.expect(f.ask("m", 0), "y=2;")
	})
}

func TestClientThatStopsWaitingDoesNotStopTheLoad(t *testing.T) {
	scenario(t, explicit, map[string]string{"m": adds(1, "initialize", "sleep")}, func(f *fixture) {
		ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
		defer cancel()
		f.expect(f.Load(ctx, "m", backend.Override{}), "still loading")
		time.Sleep(time.Hour)
		f.expect(f.ask("m", 0), "y=1;")
	})
}

func TestStuckLoadsDoNotKeepEverySlot(t *testing.T) {
	scenario(t, explicit, map[string]string{"fine": adds(1)}, func(f *fixture) {
		for i := range f.slots.count {
			name := fmt.Sprint("stuck", i)
			f.write(name, adds(1, "initialize", "hang"))
			begin(func() error { return f.load(name) })
		}
		f.must(f.load("fine"))
	})
}

func TestLoadsWithOverridesTakeTurnsAndEachGetsItsOwnOutcome(t *testing.T) {
	scenario(t, explicit, map[string]string{"m": adds(1, "initialize", "sleep")}, func(f *fixture) {
		var results []func() error
		for _, override := range []backend.Override{{}, addsOverride(2), {Config: "{"}} {
			results = append(results, begin(func() error { return f.Load(context.Background(), "m", override) }))
		}
		f.must(results[0]())
		f.must(results[1]())
		f.expect(results[2](), "expected a model config in JSON")
		f.expect(f.ask("m", 0), "y=2;")
	})
}

func TestUnchangedModelIsKeptAndFailedOneIsTriedAgainWhenNamed(t *testing.T) {
	scenario(t, explicit, map[string]string{"m": adds(1), "torn": adds(1, "initialize", "fail")}, func(f *fixture) {
		for range 2 {
			f.must(f.load("m"))
			f.expect(f.load("torn"), "the weights are torn")
		}
		f.expect(f.fake.opens.Load() == 3, "true")
	})
}

func TestEnsembleFollowsAStepThatIsReloadedAsDecoupled(t *testing.T) {
	scenario(t, explicit, map[string]string{"step": adds(1), "inner": wraps("step"), "outer": wraps("inner")}, func(f *fixture) {
		f.must(f.load("outer"))
		before, err := f.Acquire(context.Background(), "outer", "", backend.Sequence{})
		f.must(err)
		defer before.Release()
		f.write("step", adds(5)+decoupled)
		f.write("inner", "an edit that nobody has asked to load")
		f.must(f.load("step"))
		f.expect(f.send("outer", backend.Sequence{}), "y=0;y=5;")
		f.expect(f.stream(before, backend.Request{}), "is now decoupled")
	})
}

func TestEnsembleThatNoLongerFitsItsStepSaysSoUntilItDoes(t *testing.T) {
	scenario(t, explicit, map[string]string{"step": adds(1), "whole": wraps("step")}, func(f *fixture) {
		f.must(f.load("whole"))
		f.write("step", `backend: "fake" input { name: "z" data_type: TYPE_INT32 dims: 1 } output { name: "y" data_type: TYPE_INT32 dims: 1 }`)
		f.must(f.load("step"))
		f.expect(f.index(), "whole 1 READY a step was reloaded, and no longer fits")
		f.expect(f.load("whole"), "failed to load 'whole'")
		f.write("step", adds(3))
		f.must(f.load("whole"))
		f.expect(f.index(), "step 1 READY;whole 1 READY;")
	})
}

func TestUnloadWithDependentsSparesWhatOthersNeedOrAskedFor(t *testing.T) {
	configs := map[string]string{"leaf": adds(1), "inner": wraps("leaf"), "outer": wraps("inner"), "other": wraps("leaf")}
	scenario(t, explicit, configs, func(f *fixture) {
		f.must(f.load("outer"))
		f.must(f.load("other"))
		f.must(f.Unload("outer", true))
		f.expect(f.index(), "inner 1 UNAVAILABLE unloaded;leaf 1 READY;")
		f.must(f.load("leaf"))
		f.must(f.Unload("other", true))
		f.expect(f.index(), "leaf 1 READY;other 1 UNAVAILABLE unloaded;")
	})
}
