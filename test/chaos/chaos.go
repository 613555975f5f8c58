package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const clients = 32

// A run is one server under chaos.
type run struct {
	options
	*server
	ledger   ledger
	deadline time.Time
	rounds   uint64
}

func chaos(o options) error {
	s, err := startServer(o.server, chaosModels, "--model-control-mode=explicit", "--load-model=*")
	if err != nil {
		return err
	}
	r := &run{options: o, server: s, deadline: time.Now().Add(o.limit)}
	return s.stop(errors.Join(r.all(), r.ledger.verdict()))
}

func (r *run) all() error {
	r.calm() // Pools and threads reach their working size.
	warm := r.calm()
	time.Sleep(time.Second)
	baseline := r.holdings()
	fmt.Printf("seed %d; warm: %.1f MB, %+v\n", r.seed, warm, baseline)

	if err := r.storm(); err != nil {
		return err
	}
	if err := r.checkRecovery("the faults", baseline, warm); err != nil {
		return err
	}
	for i := range r.cycles {
		if err := r.cycle([]string{"negate", "step", "negate", "chain"}[i%4]); err != nil {
			return err
		}
	}
	return r.checkRecovery(fmt.Sprintf("%d load and unload cycles", r.cycles), baseline, warm)
}

// traffic keeps the clients sending while a function runs.
func (r *run) traffic(faulty bool, meanwhile func()) {
	var done atomic.Bool
	var all sync.WaitGroup
	r.rounds++
	for i := range uint64(clients) {
		c := &client{r.server, &r.ledger, rand.New(rand.NewPCG(r.seed, r.rounds<<8|i)), faulty}
		all.Go(func() {
			for !done.Load() {
				c.act()
			}
		})
	}
	meanwhile()
	done.Store(true)
	all.Wait()
	r.client.CloseIdleConnections()
}

func (r *run) hopeless() bool { return r.ledger.verdict() != nil || time.Now().After(r.deadline) }

// calm sends a twentieth of the requests with no fault, and returns the median memory meanwhile.
func (r *run) calm() float64 {
	samples, goal := []float64{r.residentMB()}, r.ledger.total()+r.requests/20
	r.traffic(false, func() {
		for ; r.ledger.total() < goal && !r.hopeless(); time.Sleep(50 * time.Millisecond) {
			samples = append(samples, r.residentMB())
		}
	})
	slices.Sort(samples)
	return samples[len(samples)/2]
}

// storm spreads the faults evenly over the requests, taking the kinds in turn.
func (r *run) storm() (err error) {
	s := &saboteur{server: r.server, random: rand.New(rand.NewPCG(r.seed, 0))}
	l, start := &r.ledger, time.Now()
	first, answered, counts := l.total(), l.answered.Load(), map[string]int{}
	r.traffic(true, func() {
		for injected := int64(0); err == nil && !r.hopeless(); time.Sleep(5 * time.Millisecond) {
			if l.total()-first < r.requests*injected/r.faults {
				continue
			}
			if injected == r.faults {
				break
			}
			f := faults[injected%int64(len(faults))]
			if err = f.inject(s); errors.Is(err, errNoTarget) {
				err = nil
			} else {
				injected, counts[f.name] = injected+1, counts[f.name]+1
			}
		}
		s.lingering.Wait()
	})
	fmt.Printf("%d requests in %v: %d answered, %d failed by a fault, %d cancelled\nfaults: %v\n", l.total()-first,
		time.Since(start).Round(time.Second), l.answered.Load()-answered, l.failed.Load(), l.cancelled.Load(), counts)
	if time.Now().After(r.deadline) {
		return errors.Join(err, fmt.Errorf("not done after %v", r.limit))
	}
	return err
}

type holdings struct{ Goroutines, Descriptors, Processes, Pending int }

func (r *run) holdings() holdings {
	return holdings{r.metric("go_goroutines"), r.metric("process_open_fds"), len(r.descendants()), r.metric("nv_inference_pending_request_count")}
}

func (r *run) checkRecovery(after string, baseline holdings, warm float64) error {
	if !eventually(hangTime, func() bool { return r.ready() && len(r.descendants()) == baseline.Processes }) {
		return fmt.Errorf("after %s the server is not ready, or has %d processes and not %d", after, len(r.descendants()), baseline.Processes)
	}
	memory := r.calm()
	var now holdings
	returned := eventually(30*time.Second, func() bool {
		now = r.holdings()
		return now.Goroutines <= baseline.Goroutines && now.Descriptors <= baseline.Descriptors && now.Processes == baseline.Processes && now.Pending == 0
	})
	fmt.Printf("after %s: %.1f MB (%+.1f%%), %+v\n", after, memory, 100*(memory/warm-1), now)
	if !returned || r.memory && memory > 1.1*warm {
		return fmt.Errorf("after %s the server did not return to its baseline", after)
	}
	return nil
}
