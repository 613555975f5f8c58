package repository

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/nerite-server/nerite/backend"
)

// Memory is what the parameter says, counted once: for the instance.
func (m *fakeModel) Memory() int64 {
	bytes, _ := strconv.ParseInt(m.parameter("memory"), 10, 64)
	if m.host == nil {
		return 0
	}
	return bytes
}

// withRoom runs a scenario with 100 bytes for models, each of which has a file of the given size.
func withRoom(t *testing.T, sizes map[string]int, test func(*fixture)) {
	t.Helper()
	scenario(t, Options{OnDemand: true, Explicit: true, ModelMemory: 100}, nil, func(f *fixture) {
		for name, size := range sizes {
			f.write(name, adds(1))
			f.must(os.Mkdir(filepath.Join(f.dir, name, "1"), 0o700))
			f.must(os.WriteFile(filepath.Join(f.dir, name, "1", "weights"), make([]byte, size), 0o600))
		}
		test(f)
	})
}

func (f *fixture) use(names ...string) {
	f.t.Helper()
	for _, name := range names {
		time.Sleep(time.Second)
		f.expect(f.ask(name, 0), "y=1;")
	}
}

func TestLeastRecentlyUsedModelMakesRoom(t *testing.T) {
	withRoom(t, map[string]int{"a": 40, "b": 40, "c": 40, "large": 90}, func(f *fixture) {
		f.use("a", "b", "a", "c")
		f.expect(f.index(), "a 1 READY;b 1 UNAVAILABLE unloaded;c 1 READY;")
		f.use("large")
		f.expectInstances(1)
		f.use("b")
		f.expect(f.index(), "b 1 READY;", "large 1 UNAVAILABLE unloaded;")
	})
}

func TestLoadWaitsForABusyModelAndNeverRunsBesideIt(t *testing.T) {
	withRoom(t, map[string]int{"a": 60, "b": 60}, func(f *fixture) {
		slow := begin(func() string { return f.ask("a", slowX) })
		time.Sleep(500 * time.Millisecond)
		other := begin(func() string { return f.ask("b", 0) })
		time.Sleep(400 * time.Millisecond)
		f.expect(f.fake.opens.Load() == 1, "true")
		f.expect(slow()+other(), "y=-99;y=1;")
		f.expectInstances(1)
	})
}

func TestLoadThatFindsNoRoomIsRefusedAndUnloadsNothingInVain(t *testing.T) {
	withRoom(t, map[string]int{"busy": 60, "idle": 10, "new": 60}, func(f *fixture) {
		f.use("idle")
		busy, err := f.Acquire(context.Background(), "busy", "", backend.Sequence{})
		f.must(err)
		_, err = f.Infer(context.Background(), "new", scalar("x", 0))
		f.expect(err, "models that are in use hold 60 of --max-model-memory=100")
		f.expect(backend.CodeOf(err) == backend.Unavailable, "true")
		f.expect(f.index(), "idle 1 READY;")
		busy.Release()
		f.use("new")
	})
}

func TestModelAskedForByNameStaysAndCanBeReloaded(t *testing.T) {
	withRoom(t, map[string]int{"named": 60, "other": 60}, func(f *fixture) {
		f.must(f.load("named"))
		f.expect(f.ask("other", 0), "models that were asked for by name hold 60 of --max-model-memory=100")
		f.write("named", adds(2))
		f.must(f.load("named"))
		f.expect(f.ask("named", 0), "y=2;")
	})
}

func TestModelThatCanNeverFitIsToldSo(t *testing.T) {
	withRoom(t, map[string]int{"small": 10, "files": 101, "grows": 1}, func(f *fixture) {
		f.write("grows", adds(1, "memory", "500"))
		f.use("small")
		f.expect(f.ask("files", 0), "it takes 101 bytes, so it can never fit in --max-model-memory=100")
		f.expect(f.ask("grows", 0), "it takes 500 bytes, so it can never fit")
		f.expect(f.index(), "small 1 READY;")
		f.expectInstances(1)
	})
}

func TestModelThatTakesMoreThanItsFilesCountsAsThat(t *testing.T) {
	withRoom(t, map[string]int{"a": 60, "grows": 1}, func(f *fixture) {
		f.write("grows", adds(1, "memory", "60", "initialize", "sleep"))
		f.use("a", "grows")
		f.expect(f.index(), "a 1 UNAVAILABLE unloaded;grows 1 READY;")
		f.use("a")
		second := begin(func() string { return f.ask("grows", 0) })
		time.Sleep(500 * time.Millisecond)
		f.expect(f.index(), "a 1 UNAVAILABLE unloaded;") // This time before it has opened.
		f.expect(second(), "y=1;")
	})
}

func TestIdleEnsembleMakesRoomWithItsStep(t *testing.T) {
	withRoom(t, map[string]int{"step": 60, "other": 60}, func(f *fixture) {
		f.write("whole", wraps("step"))
		f.use("whole", "other")
		f.expect(f.index(), "other 1 READY;step 1 UNAVAILABLE unloaded;whole 1 UNAVAILABLE unloaded;")
		f.use("whole")
		f.expectInstances(1)
	})
}

func TestModelsThatTakeTurnsAreEachLoadedOnce(t *testing.T) {
	withRoom(t, map[string]int{"a": 60, "b": 60, "c": 60}, func(f *fixture) {
		var all sync.WaitGroup
		for _, name := range []string{"a", "b", "c"} {
			all.Go(func() { f.expect(f.ask(name, slowX), "y=-99;") })
		}
		all.Wait()
		f.expect(f.fake.opens.Load() == 3, "true")
	})
}
