package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// patience is how long the last answers of a round may take.
const patience = 30 * time.Second

// errLost marks the errors with which a server may shed a request that has a deadline.
var errLost = errors.New("refused or timed out")

// A call is one request in flight.
type call struct {
	round *round
	*testCase
	// due is when the request was to be sent, so that a generator that falls behind hides no delay.
	due  time.Time
	body []byte
}

// A round is one period of load.
type round struct {
	*options
	cases []*testCase
	end   time.Time
	open  sync.WaitGroup

	mu        sync.Mutex // Guards the fields below.
	random    *rand.Rand
	latencies []time.Duration
	lost      int
	err       error
}

type result struct {
	Answers int     `json:"answers"`
	Lost    int     `json:"lost"`
	Rate    float64 `json:"rate"`
	P50     float64 `json:"p50_ms"`
	P99     float64 `json:"p99_ms"`
}

// run times a round from its first request to its last answer, so that no batch is cut in two.
func run(t transport, cases []*testCase, o *options, duration time.Duration) (result, error) {
	start := time.Now()
	r := &round{options: o, cases: cases, end: start.Add(duration), random: rand.New(rand.NewPCG(1, 1))}
	if o.rate == 0 {
		for client := range o.clients {
			t.start(client, r.newCall(start))
		}
	} else {
		for i, due := 0, start; due.Before(r.end); i, due = i+1, due.Add(time.Duration(float64(time.Second)/o.rate)) {
			sleepUntil(due)
			t.start(i%o.clients, r.newCall(due))
		}
	}
	stuck := time.AfterFunc(time.Until(r.end)+patience, func() { check(fmt.Errorf("a request got no answer in %v", patience)) })
	r.open.Wait()
	stuck.Stop()
	elapsed, n := time.Since(start), len(r.latencies)
	if n == 0 {
		return result{Lost: r.lost}, r.err
	}
	slices.Sort(r.latencies)
	return result{
		Answers: n, Lost: r.lost, Rate: float64(n) / elapsed.Seconds(),
		P50: r.latencies[n/2].Seconds() * 1000, P99: r.latencies[n*99/100].Seconds() * 1000,
	}, r.err
}

// sleepUntil is finer than Go's timers, which round up to a millisecond.
func sleepUntil(due time.Time) {
	for left := time.Until(due); left > 0; left = time.Until(due) {
		timeout := unix.NsecToTimeval(left.Nanoseconds())
		_, _ = unix.Select(0, nil, nil, nil, &timeout) // An interrupted sleep goes round again.
	}
}

func (r *round) newCall(due time.Time) *call {
	r.open.Add(1)
	r.mu.Lock()
	defer r.mu.Unlock()
	return &call{round: r, testCase: r.pick(), due: due}
}

// pick draws the same cases in the same order for every server.
func (r *round) pick() *testCase { return r.cases[r.random.IntN(len(r.cases))] }

// finish takes a call with its answer or error, and reports whether it has become the next one.
func (r *round) finish(c *call, err error) bool {
	took := time.Since(c.due)
	if err == nil {
		err = c.verify(c.body)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.deadline > 0 && (errors.Is(err, errLost) || err == nil && took > r.deadline):
		r.lost++
	case err == nil:
		r.latencies = append(r.latencies, took)
	case r.err == nil:
		r.err = err
	}
	if c.due = time.Now(); r.rate > 0 || r.err != nil || c.due.After(r.end) {
		r.open.Done()
		return false
	}
	c.testCase, c.body = r.pick(), c.body[:0]
	return true
}
