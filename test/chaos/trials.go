package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc/status"
)

// The trials only report, since they are meant to be run on two servers and compared.
func runTrials(o options) error {
	for _, trial := range []func(*server) error{killTrial, overloadTrial} {
		s, err := startServer(o.server, func(pids string) repository {
			return repository{"slow": pythonModel("slow", pids, ""), "bystander": pythonModel("step", pids, "")}
		}, append(o.flags, "--exit-timeout-secs=3")...)
		if err != nil {
			return err
		}
		err = trial(s)
		if stopErr := s.stop(nil); stopErr != nil {
			fmt.Println("  shutdown:", stopErr)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *server) ask(model string, elements int, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_, err := s.ModelInfer(ctx, message(model, make([]int32, elements)))
	return err
}

// killTrial kills a worker while it has requests, and watches the next ten seconds.
func killTrial(s *server) error {
	const watch = 10 * time.Second
	ended := make(chan error, 20)
	for range cap(ended) {
		go func() { ended <- s.ask("slow", 1, watch) }()
	}
	if err := <-ended; err != nil {
		return err
	}
	workers := s.workers("slow")
	if len(workers) != 1 {
		return errors.New("expected one worker")
	}
	killed := time.Now()
	if err := syscall.Kill(workers[0], syscall.SIGKILL); err != nil {
		return err
	}
	codes := map[string]int{}
	for range cap(ended) - 1 {
		codes[status.Code(<-ended).String()]++
	}
	fmt.Printf("worker killed: its requests had all ended after %v, as %v\n", time.Since(killed).Round(time.Millisecond), codes)
	_, ready := s.get(s.http + "/v2/models/slow/ready")
	fmt.Printf("  the model then claims to be ready: %v\n", ready)
	if eventually(watch, func() bool { return s.ask("slow", 1, 2*time.Second) == nil }) {
		fmt.Printf("  it answers again after %v\n", time.Since(killed).Round(time.Millisecond))
	} else {
		fmt.Printf("  it still does not answer after %v\n", time.Since(killed).Round(time.Second))
	}
	fmt.Printf("  another model's answer: %v\n", status.Code(s.ask("bystander", 1, watch)))
	return nil
}

// overloadTrial offers a model three times the 100 requests a second that it can take.
func overloadTrial(s *server) error {
	const rate, seconds, patience, elements = 300, 10, 500 * time.Millisecond, 1 << 14
	var mu sync.Mutex
	var all sync.WaitGroup
	var bystanderFailures atomic.Int64
	codes, before, peak := map[string]int{}, s.residentMB(), 0.0
	start := time.Now()
	for i := range rate * seconds {
		time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / rate)))
		all.Go(func() {
			code := status.Code(s.ask("slow", elements, patience)).String()
			mu.Lock()
			defer mu.Unlock()
			codes[code]++
		})
		if i%30 == 0 {
			peak = max(peak, s.residentMB())
			all.Go(func() {
				if s.ask("bystander", 1, patience) != nil {
					bystanderFailures.Add(1)
				}
			})
		}
	}
	all.Wait()
	calmed := time.Now()
	err := s.ask("slow", 1, hangTime)
	fmt.Printf("overload: %d requests of 64 KiB with a deadline of %v ended as %v\n", rate*seconds, patience, codes)
	fmt.Printf("  memory grew by %.0f MB; another model failed %d of %d requests; the next request took %v (%v)\n", peak-before,
		bystanderFailures.Load(), rate*seconds/30, time.Since(calmed).Round(time.Millisecond), status.Code(err))
	return nil
}
