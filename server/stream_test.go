package server_test

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/server"
)

func TestSlowReaderSlowsItsProducerAndNobodyElse(t *testing.T) {
	for _, model := range []string{"count", "whole"} {
		var sent atomic.Int64
		f := newFixture(t, map[string]string{
			"count": `backend: "count" ` + xToY + decoupled, "one": adding(1, ""), "whole": pipeline(xToY, "count x=x y>n", "one x=n y>y"),
		}).start(with(counter(&sent)))
		ctx, cancel := context.WithCancel(t.Context())
		stream := f.openStream(ctx, message(model, scalar("x", 1<<30)))
		stalled := int64(-1)
		f.eventually("the producer stalls", func() bool {
			time.Sleep(200 * time.Millisecond)
			before := stalled
			stalled = sent.Load()
			return stalled > 0 && stalled == before
		})
		if stalled > 5000 {
			t.Errorf("%s ran %d responses ahead of its reader", model, stalled)
		}
		f.expect(fmt.Sprint(len(f.streamed(message(model, scalar("x", 3))))), "3")
		for range stalled + 1000 {
			_, err := stream.Recv()
			f.must(err)
		}
		cancel() // The fixture's shutdown fails unless the producer ends.
	}
}

func TestErrorHeaderTurnsAStreamsErrorIntoItsStatus(t *testing.T) {
	f := newFixture(t, map[string]string{"one": adding(1, "")}).start(server.Options{})
	ctx := metadata.AppendToOutgoingContext(t.Context(), "triton_grpc_error", "true")
	stream := f.openStream(ctx, message("one", scalar("x", 1)), message("absent", scalar("x", 1)))
	first, err := stream.Recv()
	f.expect(summary(first.GetInferResponse(), err), "y[1]=[2]")
	_, err = stream.Recv()
	f.expect(fmt.Sprint(err), "NotFound", "absent")
}

func TestStreamsPastTheLimitAreRefusedByItsName(t *testing.T) {
	f := newFixture(t, map[string]string{"one": adding(1, "")}).start(server.Options{Limits: server.Limits{Streams: 1}})
	first := f.openStream(t.Context(), message("one", scalar("x", 1)))
	_, err := first.Recv()
	f.must(err)
	_, err = f.openStream(t.Context()).Recv()
	f.expect(fmt.Sprint(err), "Unavailable", "--max-streams=1")
	f.must(first.CloseSend())
	_, err = first.Recv()
	f.expect(fmt.Sprint(err), io.EOF.Error())
	f.expect(fmt.Sprint(f.streamed(message("one", scalar("x", 1)))), "y[1]=[2]")
}

func TestShutdownLetsSequencesAndStreamsFinish(t *testing.T) {
	f := newFixture(t, map[string]string{
		"stateful": adding(1, "sequence_batching { max_sequence_idle_microseconds: 60000000 }"),
		"count":    `backend: "count" ` + xToY + decoupled,
	}).start(with(counter(new(atomic.Int64))))
	f.expect(f.send(inSequence(message("stateful", scalar("x", 1)), 1, true, false)), "y[1]=[2]")
	stream := f.openStream(t.Context(), message("count", scalar("x", 5000)))
	_, err := stream.Recv()
	f.must(err)

	stopped := make(chan error)
	go func() { stopped <- f.Shutdown(t.Context()) }()
	f.eventually("readiness is false", func() bool {
		ready, err := f.ServerReady(t.Context(), nil)
		return err == nil && !ready.Ready
	})
	time.Sleep(50 * time.Millisecond)
	f.expect(f.send(inSequence(message("stateful", scalar("x", 1)), 2, true, false)), "Unavailable", "stopping")
	f.expect(f.send(inSequence(message("stateful", scalar("x", 2)), 1, false, true)), "y[1]=[3]")
	for range 4999 {
		_, err := stream.Recv()
		f.must(err)
	}
	_, err = stream.Recv() // The client leaves its stream open.
	f.expect(fmt.Sprint(err), "the server is stopping")
	f.must(<-stopped)
}

func TestShutdownGivesUpOnAStuckModelAndStillFinalizes(t *testing.T) {
	release, began := make(chan struct{}), make(chan struct{})
	defer close(release)
	stuck := &behaviour{name: "stuck", execute: func(_ *scripted, r *backend.Request) {
		close(began)
		<-release
		r.Reply()
	}}
	f := newFixture(t, map[string]string{"stuck": `backend: "stuck" ` + xToY}).start(with(stuck))
	answer := make(chan string)
	go func() { answer <- f.ask("stuck", 1) }()
	<-began
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	f.expect(fmt.Sprint(f.Shutdown(ctx)), "ran out")
	f.expect(<-answer, "rpc error")
	f.expect(fmt.Sprint(stuck.alive.Load()), "0")
}
