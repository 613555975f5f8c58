package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"
	"google.golang.org/grpc"

	pb "github.com/nerite-server/nerite/proto/inference"
)

const (
	// The server is killed at capMB, as a cgroup would kill it, and fails the trial at peakMB.
	capMB, peakMB = 256, 200
	// keptMB is how much more than at its start the server may hold once all is over.
	keptMB       = 40
	squeezeFlag  = "--max-request-memory"
	squeezeLimit = 64 << 20
	probeTime    = 10 * time.Second
)

// A squeeze is one server with a small memory budget.
type squeeze struct {
	*server
	ledger ledger
	// laden is the connection of the burdens. The probes have their own, as an orchestrator's do.
	laden *grpc.ClientConn
	// These count the outcomes of the current round, as the ledger does the answers.
	refused, cut atomic.Int64
}

// runSqueeze sends each burden alone, and then all together for the duration.
func runSqueeze(o options, together time.Duration) error {
	s, err := startServer(o.server, squeezeModels, append(o.flags, fmt.Sprintf("%s=%d", squeezeFlag, squeezeLimit))...)
	if err != nil {
		return err
	}
	q := &squeeze{server: s}
	if q.laden, err = dial(s.grpc); err != nil {
		return s.stop(err)
	}
	defer q.enforceCap()()
	all, before := burdens(), q.residentMB()
	fmt.Printf("a budget of %d MiB under a cap of %d MB; %.0f MB at the start\n", squeezeLimit>>20, capMB, before)
	for _, b := range all {
		if q.round(b.name, 0, b); b.fits && q.ledger.answered.Load() == 0 {
			q.ledger.violate("%s: nothing was answered", b.name)
		}
	}
	if q.round(fmt.Sprintf("all together for %v", together), together, all...); q.ledger.answered.Load() == 0 {
		q.ledger.violate("all together: nothing was answered")
	}
	if !eventually(30*time.Second, func() bool { return q.residentMB() < before+keptMB }) {
		q.ledger.violate("memory has not returned")
	}
	fmt.Printf("afterwards: %.0f MB\n", q.residentMB())
	q.laden.Close()
	return s.stop(errors.Join(q.ask("negate", 1, hangTime), q.ledger.verdict()))
}

// peak returns the most that the server has had resident, as the kernel has recorded it.
func (q *squeeze) peak() float64 {
	process, _ := procfs.NewProc(q.command.Process.Pid) // If it is gone, the requests fail.
	status, _ := process.NewStatus()
	return float64(status.VmHWM) / 1e6
}

// enforceCap kills the server once it has passed the cap. Unlike a cgroup, this needs no privilege.
func (q *squeeze) enforceCap() (stop func()) {
	var done atomic.Bool
	var watching sync.WaitGroup
	watching.Go(func() {
		for ; !done.Load(); time.Sleep(5 * time.Millisecond) {
			if peak := q.peak(); peak > capMB {
				q.ledger.violate("the server was killed at %.0f MB", peak)
				_ = q.command.Process.Kill() // It may have exited.
				return
			}
		}
	})
	return func() {
		done.Store(true)
		watching.Wait()
	}
}

// round has each caller of the burdens send at least once, and again until the duration is over.
func (q *squeeze) round(name string, duration time.Duration, burdens ...burden) {
	if len(q.exited) > 0 {
		return
	}
	// This resets the peak. Where the kernel cannot, each figure is that of all rounds so far.
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", q.command.Process.Pid), []byte("5"), 0)
	q.ledger.answered.Store(0)
	q.refused.Store(0)
	q.cut.Store(0)
	var over atomic.Bool
	var callers, probing sync.WaitGroup
	var slowest time.Duration
	probing.Go(func() {
		for ok := true; ok; ok = !over.Load() {
			slowest = max(slowest, q.probe())
			time.Sleep(100 * time.Millisecond)
		}
	})
	end := time.Now().Add(duration)
	for _, b := range burdens {
		for caller := range b.callers {
			callers.Go(func() {
				for ok := true; ok; ok = time.Now().Before(end) && len(q.exited) == 0 {
					ctx, cancel := context.WithTimeout(context.Background(), hangTime)
					err := b.send(ctx, q, caller)
					if cancel(); q.judge(b.name, err) && duration > 0 {
						time.Sleep(time.Second) // As Retry-After asks.
					}
				}
			})
		}
	}
	callers.Wait()
	over.Store(true)
	probing.Wait()
	if !eventually(20*time.Second, func() bool { return q.metric("nerite_request_memory_used_bytes") == 0 }) {
		q.ledger.violate("%s: %d bytes of the budget are still in use", name, q.metric("nerite_request_memory_used_bytes"))
	}
	peak := q.peak()
	if peak >= peakMB {
		q.ledger.violate("%s: the peak was %.0f MB", name, peak)
	}
	fmt.Printf("%-44s peak %3.0f MB; %5d answered, %5d refused, %3d cut off; slowest probe %v\n",
		name, peak, q.ledger.answered.Load(), q.refused.Load(), q.cut.Load(), slowest.Round(time.Millisecond))
}

// errCut is the outcome of a caller who did not read, and whose connection was closed.
var errCut = errors.New("cut off")

// judge counts an outcome, and reports whether it was a refusal. One that names no limit is a violation.
func (q *squeeze) judge(name string, err error) bool {
	switch {
	case err == nil:
		q.ledger.answered.Add(1)
	case errors.Is(err, errCut):
		q.cut.Add(1)
	case strings.Contains(err.Error(), squeezeFlag), strings.Contains(err.Error(), "control call may have at most"):
		q.refused.Add(1)
		return true
	default:
		q.ledger.violate("%s: %.300v", name, err)
	}
	return false
}

// probe asks for health and metadata in both protocols, and returns how long the slowest took.
func (q *squeeze) probe() (slowest time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*probeTime)
	defer cancel()
	for name, works := range map[string]func() bool{
		"HTTP readiness": q.ready,
		"gRPC readiness": func() bool {
			reply, _ := q.ModelReady(ctx, &pb.ModelReadyRequest{Name: "negate"})
			return reply.GetReady()
		},
		"the index": func() bool {
			reply, _ := q.RepositoryIndex(ctx, &pb.RepositoryIndexRequest{})
			return len(reply.GetModels()) > 0
		},
	} {
		start := time.Now()
		if ok := works(); (!ok || time.Since(start) > probeTime) && len(q.exited) == 0 {
			q.ledger.violate("a probe of %s failed after %v", name, time.Since(start))
		}
		slowest = max(slowest, time.Since(start))
	}
	return slowest
}
