package repository

import (
	"context"
	"testing"
	"time"
)

func TestReadingTheStateOfAModelDoesNotLoadIt(t *testing.T) {
	scenario(t, Options{OnDemand: true}, map[string]string{"m": adds(1)}, func(f *fixture) {
		statistics, err := f.Statistics(context.Background(), "m", "")
		f.must(err)
		f.expect(len(statistics) == 1 && statistics[0].Name == "m" && statistics[0].InferenceCount == 0, "true")
		f.must(f.ModelReady(context.Background(), "m", ""))
		_, err = f.Statistics(context.Background(), "absent", "")
		f.expect(err, "'absent' is not found")
		f.expect(f.index(), "m;")
		f.expect(f.fake.opens.Load() == 0, "true")
	})
}

func TestModelLoadsAnotherOnDemandByCallingIt(t *testing.T) {
	scenario(t, Options{OnDemand: true}, map[string]string{"caller": adds(1, "call", "callee"), "callee": adds(1)}, func(f *fixture) {
		f.expect(f.ask("caller", 0), "y=1;")
		f.expect(f.index(), "callee 1 READY;")
	})
}

func TestRequestsDoNotTryABrokenModelOrStepAgainUntilItChanges(t *testing.T) {
	scenario(t, Options{OnDemand: true}, map[string]string{"step": adds(1, "initialize", "fail"), "whole": wraps("step")}, func(f *fixture) {
		for range 3 {
			f.expect(f.ask("whole", 0), "the weights are torn")
			f.expect(f.ask("step", 0), "the weights are torn")
		}
		f.expect(f.fake.opens.Load() == 1, "true")
		f.expect(f.ModelReady(context.Background(), "step", ""), "the weights are torn")
		f.write("step", adds(2))
		f.expect(f.ask("whole", 0), "y=2;")
	})
}

func TestRequestsForUnknownNamesLeaveNothingBehind(t *testing.T) {
	scenario(t, Options{OnDemand: true, Explicit: true}, nil, func(f *fixture) {
		f.expect(f.ask("absent", 0), "is not found")
		f.expect(f.load("absent"), "no repository has a model folder")
		f.must(f.Unload("absent", true))
		f.expect(len(f.snapshot()) == 0, "true")
	})
}

func TestIdleEnsembleGoesFirstAndThenItsStep(t *testing.T) {
	configs := map[string]string{"step": adds(1), "whole": wraps("step"), "named": adds(1)}
	scenario(t, Options{OnDemand: true, Startup: []string{"named"}, IdleTime: time.Minute}, configs, func(f *fixture) {
		f.expect(f.ask("whole", 0), "y=1;")
		time.Sleep(59 * time.Second)
		f.expectInstances(2)
		time.Sleep(time.Minute)
		f.expect(f.index(), "named 1 READY;step 1 UNAVAILABLE unloaded;whole 1 UNAVAILABLE unloaded;")
	})
}
