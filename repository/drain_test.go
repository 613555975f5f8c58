package repository

import (
	"context"
	"testing"
	"time"

	"github.com/nerite-server/nerite/backend"
)

func TestUnloadEndsARequestThatWouldNeverEnd(t *testing.T) {
	scenario(t, Options{Explicit: true, Startup: []string{"m"}, DrainTime: time.Minute}, map[string]string{"m": adds(1)}, func(f *fixture) {
		running, queued := begin(func() string { return f.ask("m", endlessX) }), begin(func() string { return f.ask("m", 0) })
		f.must(f.Unload("m", false))
		time.Sleep(time.Minute - time.Second)
		f.expect(f.index(), "m 1 UNLOADING;")
		f.expect(running(), "--model-drain-timeout-secs=60")
		f.expect(queued(), "was unloaded")
		time.Sleep(batchGrace)
		f.expect(f.index(), "m 1 UNAVAILABLE unloaded;")
		f.expectInstances(0)
	})
}

func TestModelThatIsDrainingDoesNotDelayItsNextLoad(t *testing.T) {
	scenario(t, Options{Explicit: true, Startup: []string{"m"}}, map[string]string{"m": adds(1)}, func(f *fixture) {
		begin(func() string { return f.ask("m", endlessX) })
		start := time.Now()
		f.must(f.Unload("m", false))
		f.must(f.load("m"))
		f.expect(f.ask("m", 1), "y=2;")
		f.expect(time.Since(start) == 0, "true")
	})
}

func TestReloadWaitsForAQueueThatMovesAndNotForOneThatIsStuck(t *testing.T) {
	scenario(t, Options{Explicit: true, Startup: []string{"m"}, DrainTime: 3 * time.Second}, map[string]string{"m": adds(1)}, func(f *fixture) {
		var queue []func() string
		for range 10 {
			queue = append(queue, begin(func() string { return f.ask("m", slowX) }))
		}
		stuck := begin(func() string { return f.ask("m", endlessX) })
		f.write("m", adds(2))
		f.must(f.load("m"))
		for _, answer := range queue {
			f.expect(answer(), "y=-99;")
		}
		f.expect(stuck(), "--model-drain-timeout-secs=3")
	})
}

func TestSequenceGoesOnWithTheReplacedModelUntilItEnds(t *testing.T) {
	const stateful = "sequence_batching { max_sequence_idle_microseconds: 60000000 }"
	scenario(t, Options{Explicit: true, Startup: []string{"m"}}, map[string]string{"m": adds(1) + stateful}, func(f *fixture) {
		id := backend.SequenceID{Number: 1}
		f.expect(f.send("m", backend.Sequence{ID: id, Start: true}), "y=1;")
		f.write("m", adds(2)+stateful)
		f.must(f.load("m"))
		for range 10 {
			time.Sleep(20 * time.Second)
			f.expect(f.send("m", backend.Sequence{ID: id}), "y=1;")
		}
		f.expectInstances(2)
		f.expect(f.send("m", backend.Sequence{ID: id, End: true}), "y=1;")
		f.expectInstances(1)
	})
}

func TestCloseEndsLoadsAndRequestsThatAreStuck(t *testing.T) {
	configs := map[string]string{"m": adds(1), "hung": adds(1, "initialize", "hang")}
	scenario(t, Options{Explicit: true, Startup: []string{"m"}}, configs, func(f *fixture) {
		request, load := begin(func() string { return f.ask("m", endlessX) }), begin(func() error { return f.load("hung") })
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		f.expect(f.Close(ctx), "still running")
		f.expect(request(), "the server is stopping")
		f.expect(load(), "the server is stopping")
		f.expect(f.load("m"), "the server is stopping")
		f.expectInstances(0)
	})
}
