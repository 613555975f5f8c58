package server_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/nerite-server/nerite/backend"
)

// calling is the config of a model that passes x - 1 to another and waits, until x is 0.
func calling(next string, instances int) string {
	return fmt.Sprintf(`backend: "call" instance_group { count: %d } parameters { key: "next" value { string_value: %q } } %s`, instances, next, xToY)
}

func caller(before func()) *behaviour {
	return &behaviour{name: "call", execute: func(s *scripted, r *backend.Request) {
		if xOf(r) == 0 {
			r.Reply(scalar("y", 0))
			return
		}
		before()
		done := make(chan struct{})
		err := s.host.Infer(s.parameter("next"), backend.Latest, &backend.Request{
			Context: r.Context, Inputs: []backend.Tensor{scalar("x", xOf(r)-1)}, HoldsCaller: true,
			Sender: backend.SenderFunc(func(response backend.Response) { r.Send(response); close(done) }),
		})
		if err != nil {
			r.Fail(err)
			return
		}
		<-done
	}}
}

func TestOnlyACallThatCouldOnlyDeadlockIsRefused(t *testing.T) {
	f := newFixture(t, map[string]string{
		"single": calling("single", 1), "triple": calling("triple", 3), "ping": calling("pong", 1), "pong": calling("ping", 1),
		"inner": calling("around", 1), "around": pipeline(xToY, "inner x=x y>y"),
	}).start(with(caller(func() {})))
	for model, depth := range map[string]int32{"single": 0, "triple": 2, "ping": 1, "inner": 0} {
		f.expect(f.ask(model, depth+1), "would deadlock")
		f.expect(f.ask(model, depth), "y[1]=[0]")
	}
}

func TestInstancesThatWaitForEachOtherAreFreed(t *testing.T) {
	var both sync.WaitGroup
	both.Add(2)
	f := newFixture(t, map[string]string{"pair": calling("pair", 2)}).start(with(caller(func() { both.Done(); both.Wait() })))
	answers := make(chan string)
	for range 2 {
		go func() { answers <- f.ask("pair", 1) }()
	}
	got := <-answers + <-answers
	if strings.Count(got, "would deadlock") != 1 || !strings.Contains(got, "y[1]=[0]") {
		t.Errorf("got %s, want one refusal and one answer", got)
	}
}

func TestFaultsOfAGoModelFailItsRequestOnly(t *testing.T) {
	faulty := &behaviour{name: "faulty", execute: func(_ *scripted, r *backend.Request) {
		switch xOf(r) {
		case 1:
			panic("out of cheese")
		case 2:
			r.Reply(scalar("stray", 0))
		case 3:
			r.Reply(backend.NewTensor("y", []int64{5}, []int32{1}))
		case 4:
			r.Fail(fmt.Errorf("start \xff%s end", strings.Repeat("é", 100_000)))
		default:
			r.Reply(scalar("y", 7))
		}
	}}
	f := newFixture(t, map[string]string{"faulty": `backend: "faulty" ` + xToY}).start(with(faulty))
	for x, want := range map[int32]string{1: "panicked: out of cheese", 2: "unexpected inference output 'stray'", 3: "Expected 20, got 4", 4: "é end"} {
		f.expect(f.ask("faulty", x), "Internal", want)
		f.expect(f.ask("faulty", 0), "y[1]=[7]")
	}
}
