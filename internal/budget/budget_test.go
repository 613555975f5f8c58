package budget

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func admitted(t *testing.T, b *Budget, size int64) *Permit {
	t.Helper()
	p := b.NewPermit(t.Context())
	if err := p.Admit(size, 0); err != nil {
		t.Fatal(err)
	}
	return p
}

func wantRefusal(t *testing.T, err, kind error) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), "--flag=800") {
		t.Errorf("got %v, want %q and the flag", err, kind)
	}
}

func TestRequestWaitsForRoomAndIsRefusedAfterItsPatience(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, start := New("--flag", 800), time.Now()
		time.AfterFunc(patience+time.Second, admitted(t, b, 700).Release)
		wantRefusal(t, b.NewPermit(t.Context()).Admit(801, 0), ErrTooLarge)
		wantRefusal(t, b.NewPermit(t.Context()).Admit(200, 0), ErrFull)
		if err := b.NewPermit(t.Context()).Admit(200, 0); err != nil || b.Used() != 200 || time.Since(start) != patience+time.Second {
			t.Errorf("after %v, %d bytes are used: %v", time.Since(start), b.Used(), err)
		}
	})
}

func TestWaitersAreBoundedAndALargeOneBlocksNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, start := New("--flag", 800), time.Now()
		admitted(t, b, 700)
		part := admitted(t, b, 100)
		ctx, cancel := context.WithCancel(t.Context())
		large, small := make(chan error), make(chan error)
		go func() { large <- b.NewPermit(ctx).Admit(500, 50) }()
		synctest.Wait()
		go func() { small <- b.NewPermit(ctx).Admit(100, 50) }()
		synctest.Wait()
		wantRefusal(t, b.NewPermit(ctx).Admit(1, 1), ErrFull)
		if part.Release(); <-small != nil {
			t.Error("the small request was not admitted")
		}
		if cancel(); !errors.Is(<-large, context.Canceled) || b.Used() != 800 || time.Since(start) != 0 {
			t.Errorf("after %v, %d bytes are used", time.Since(start), b.Used())
		}
	})
}

func TestAdmittedRequestGrowsUpToTheCeiling(t *testing.T) {
	b := New("--flag", 800)
	first, second := admitted(t, b, 400), admitted(t, b, 400)
	wantRefusal(t, first.Reserve(401), ErrTooLarge)
	wantRefusal(t, first.Reserve(math.MaxInt64), ErrTooLarge)
	if err := first.Reserve(100); err != nil || b.Overdrawn() {
		t.Errorf("%d bytes are used: %v", b.Used(), err)
	}
	wantRefusal(t, second.Reserve(1), ErrFull)
}

func TestPermitTravelsInItsContextAndLastsUntilItsLastHolder(t *testing.T) {
	b := New("--flag", 800)
	p := admitted(t, b, 100)
	step, cancel := context.WithCancel(p)
	defer cancel()
	From(step).Retain()
	if p.Release(); b.Used() != 100 {
		t.Errorf("%d bytes are used while a step holds the permit", b.Used())
	}
	From(step).Release()
	if p.Return(100); b.Used() != 0 || From(t.Context()).Reserve(1<<40) != nil {
		t.Errorf("%d bytes are used at the end", b.Used())
	}
}

func TestOverdraftHoldsNewWorkBackAndThenRefusesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, start := New("--flag", 800), time.Now()
		b.Add(2000)
		time.AfterFunc(time.Second, func() { b.Add(-1100) })
		if err := b.AwaitRepayment(t.Context()); err != nil || time.Since(start) != time.Second {
			t.Errorf("after %v: %v", time.Since(start), err)
		}
		b.Add(1)
		for range 3 {
			wantRefusal(t, b.AwaitRepayment(t.Context()), ErrFull)
		}
		if took := time.Since(start); took != time.Second+patience {
			t.Errorf("the refusals took until %v; only the first should wait", took)
		}
	})
}

func TestOnlyAStalledClientIsCutOffAndOnlyWhenOthersLackMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, cut := New("--flag", 800), ""
		watch := func(name string) *Transfer {
			transfer := b.Watch(func() { cut += name })
			transfer.Expect()
			return transfer
		}
		watch("stalled")
		watch("ended").End()
		watch("paused").Pause()
		slow := watch("slow")
		time.Sleep(time.Hour)
		if admitted(t, b, 800); cut != "" {
			t.Errorf("%s was cut off while there was room", cut)
		}
		defer time.AfterFunc(2*time.Second, slow.Expect).Stop()
		defer time.AfterFunc(4*time.Second, slow.Expect).Stop()
		slow.Expect()
		if _ = b.NewPermit(t.Context()).Admit(1, 0); cut != "stalled" {
			t.Errorf("%q was cut off, want only the stalled one", cut)
		}
	})
}

func TestCrowdNeverPassesTheCeilingAndAllAreServed(t *testing.T) {
	b := New("--flag", 800)
	var crowd sync.WaitGroup
	for seed := range uint64(16) {
		crowd.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 500 {
				p := b.NewPermit(t.Context())
				if err := p.Admit(random.Int64N(800), 0); err != nil {
					t.Error(err)
					return
				}
				if _ = p.Reserve(random.Int64N(400)); b.Overdrawn() {
					t.Error("reservations took the use past the ceiling")
				}
				p.Return(p.Held() / 2)
				p.Release()
			}
		})
	}
	if crowd.Wait(); b.Used() != 0 {
		t.Errorf("%d bytes are used at the end", b.Used())
	}
}

func BenchmarkSmallRequest(b *testing.B) {
	budget := New("--flag", 1<<30)
	for b.Loop() {
		p := budget.NewPermit(b.Context())
		_ = p.Admit(1000, 0)
		p.Retain()
		From(p).Begin()
		p.Release()
		p.Release()
	}
}
