package repository

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

var polling = Options{PollInterval: time.Second}

// nextPoll waits until a change has been noticed and has settled.
func nextPoll() { time.Sleep(2 * time.Second) }

func TestLoadThatHangsStopsNoOtherAndGivesWayToAnEdit(t *testing.T) {
	scenario(t, polling, map[string]string{"other": adds(1)}, func(f *fixture) {
		f.write("hung", adds(1, "initialize", "hang"))
		f.write("removed", adds(1, "initialize", "hang"))
		nextPoll()
		f.write("other", adds(2))
		nextPoll()
		f.expect(f.ask("other", 0), "y=2;")
		f.expect(f.index(), "hung 1 LOADING;")
		f.write("hung", adds(3))
		f.remove("removed")
		nextPoll()
		f.expect(f.ask("hung", 0), "y=3;")
		f.expect(f.fake.models.Load() == 2, "true")
	})
}

// A stalled source lists one model, and never delivers it.
type stalled struct{ armed chan struct{} }

func (stalled) String() string { return "stalled" }

func (s stalled) List(context.Context) ([]string, error) {
	select {
	case <-s.armed:
		return []string{"remote"}, nil
	default:
		return nil, nil
	}
}

func (stalled) Fetch(ctx context.Context, _ string) (string, error) {
	<-ctx.Done()
	return "", ctx.Err()
}

func TestFetchThatHangsStopsNoOtherModel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := stalled{make(chan struct{})}
		f := newFixture(t, Options{PollInterval: time.Second, Sources: []Source{source}}, map[string]string{"m": adds(1)})
		close(source.armed)
		nextPoll()
		f.write("m", adds(2))
		nextPoll()
		f.expect(f.ask("m", 0), "y=2;")
	})
}

func TestRepositoryThatIsEmptyForAMomentUnloadsNothing(t *testing.T) {
	scenario(t, polling, map[string]string{"a": adds(1), "b": adds(1)}, func(f *fixture) {
		f.remove("a")
		f.remove("b")
		nextPoll()
		f.write("a", adds(2)) // A sync brings them back one by one.
		nextPoll()
		f.expect(f.ask("a", 0)+f.ask("b", 0), "y=2;y=1;")
		f.write("b", adds(3))
		time.Sleep(time.Minute)
		f.expect(f.ask("a", 0)+f.ask("b", 0), "y=2;y=3;")
	})
}

func TestDeletedModelsAreUnloadedEvenIfNoneIsLeft(t *testing.T) {
	scenario(t, polling, map[string]string{"a": adds(1), "b": adds(1)}, func(f *fixture) {
		f.remove("a")
		nextPoll()
		f.expectInstances(1)
		f.remove("b")
		time.Sleep(remountTime)
		nextPoll()
		f.expectInstances(0)
		f.expect(f.Ready(context.Background(), true), "true")
	})
}

func TestBrokenModelsAreNotTriedAgainAtEveryPoll(t *testing.T) {
	configs := map[string]string{"leaf": adds(1), "inner": wraps("leaf"), "torn": adds(1, "initialize", "fail"),
		"a": wraps("torn"), "b": wraps("inner") + `max_batch_size: 2`, "c": wraps("inner") + `max_batch_size: 2`}
	scenario(t, polling, configs, func(f *fixture) {
		clock := func() (now uint64) {
			time.Sleep(time.Minute)
			f.change(func(o *owner) { now = o.clock })
			return now
		}
		if before, after := clock(), clock(); before != after {
			t.Errorf("%d wishes and swaps were made while nothing changed", after-before)
		}
		f.write("torn", adds(4))
		time.Sleep(time.Minute)
		f.expect(f.ask("a", 0), "y=4;")
	})
}

// This one needs the real clock, by which a fingerprint waits for that of the file system.
func TestFileReplacedByOneOfTheSameSizeAndTimeIsReloaded(t *testing.T) {
	f := newFixture(t, explicit, map[string]string{"m": ""})
	path := filepath.Join(f.dir, "m", "config.pbtxt")
	for n, written := range []string{path, path, path + ".tmp"} {
		f.must(os.WriteFile(written, []byte(adds(n)), 0o600))
		f.must(os.Chtimes(written, time.Unix(1, 0), time.Unix(1, 0)))
		f.must(os.Rename(written, path))
		f.must(f.load("m"))
		f.expect(f.ask("m", 0), []string{"y=0;", "y=1;", "y=2;"}[n])
	}
}
