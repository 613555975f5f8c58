package server_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nerite-server/nerite/backend"
	pb "github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/server"
)

func TestModelIsLoadedOnDemandOnceAndUnloadedWhenIdle(t *testing.T) {
	f := newFixture(t, map[string]string{"step": adding(1, ""), "whole": pipeline(xToY, "step x=x y>y"), "kept": adding(0, ""), "broken": "backend: 1"})
	f.start(managed(server.ModelOptions{OnDemand: true, Load: []string{"kept"}, IdleTime: 30 * time.Millisecond}))
	ready, err := f.ModelReady(t.Context(), &pb.ModelReadyRequest{Name: "whole"})
	f.expect(fmt.Sprint(ready.GetReady(), err, f.adder.alive.Load()), "true <nil> 1")
	var clients sync.WaitGroup
	for c := range 8 {
		clients.Go(func() {
			for i := range 12 { // Some arrive just as the model goes.
				f.expect(f.ask([]string{"whole", "step"}[c%2], 1), "y[1]=[2]")
				time.Sleep(time.Duration(25+3*i) * time.Millisecond)
			}
		})
	}
	clients.Wait()
	f.eventually("only the named model is left", func() bool { return f.adder.alive.Load() == 1 })
	f.expect(f.index(), "{kept 1 READY")
	f.expect(f.ask("broken", 0), "Unavailable", "config.pbtxt:1")
	f.expect(f.ask("absent", 0), "NotFound")
	f.write("broken/config.pbtxt", adding(3, ""))
	f.expect(f.ask("broken", 0), "y[1]=[3]")
}

func TestRequestsOutliveUnloadsOfAModelThatIsLoadedOnDemand(t *testing.T) {
	f := newFixture(t, map[string]string{"step": adding(1, ""), "whole": pipeline(xToY, "step x=x y>y")})
	f.start(managed(server.ModelOptions{OnDemand: true, Explicit: true, IdleTime: time.Millisecond}))
	var clients sync.WaitGroup
	for c := range 8 {
		model := []string{"whole", "step"}[c%2]
		clients.Go(func() {
			for range 60 {
				f.expect(f.ask(model, 1), "y[1]=[2]")
				_, err := f.RepositoryModelUnload(t.Context(), &pb.RepositoryModelUnloadRequest{ModelName: model})
				f.expect(fmt.Sprint(err), "<nil>")
				ready, err := f.ModelReady(t.Context(), &pb.ModelReadyRequest{Name: model})
				f.expect(fmt.Sprint(ready.GetReady(), err), "true <nil>")
			}
		})
	}
	clients.Wait()
}

// A failing backend holds each load until it is told to go on, and then fails it.
type failing struct {
	goOn  chan struct{}
	loads atomic.Int32
}

func (*failing) Info() backend.Info { return backend.Info{Name: "failing"} }

func (b *failing) Open(context.Context, backend.Spec) (backend.Model, error) {
	b.loads.Add(1)
	<-b.goOn
	return nil, errors.New("the weights are torn")
}

func TestRequestsShareALoadThatFails(t *testing.T) {
	slow := &failing{goOn: make(chan struct{})}
	f := newFixture(t, map[string]string{"m": `backend: "failing" ` + xToY})
	f.start(server.Options{Backends: []backend.Backend{slow}, Models: server.ModelOptions{OnDemand: true}})
	var clients sync.WaitGroup
	for range 8 {
		clients.Go(func() { f.expect(f.ask("m", 0), "Unavailable", "the weights are torn") })
	}
	f.eventually("the load has begun", func() bool { return slow.loads.Load() > 0 })
	time.Sleep(50 * time.Millisecond) // For the others to arrive. One that comes later must not load it either.
	close(slow.goOn)
	clients.Wait()
	if loads := slow.loads.Load(); loads != 1 {
		t.Errorf("the model was tried %d times, want once", loads)
	}
}

func TestUnreadableRepositoryIsNotTakenForAMissingModel(t *testing.T) {
	f := newFixture(t, map[string]string{"m": adding(1, "")}).start(managed(server.ModelOptions{OnDemand: true}))
	f.must(os.Rename(f.dir, f.dir+".away"))
	f.expect(f.ask("m", 0), "Unavailable", f.dir)
	f.must(os.Rename(f.dir+".away", f.dir))
	f.expect(f.ask("m", 0), "y[1]=[1]")
}
