// Command chaos starts a server on loopback, tries to break it, and reports what held.
//
// By default it sends seeded traffic, every answer of which it can check, while it injects faults.
// With -trials it runs the worker-kill and overload trials instead, which also work on Triton.
// With -squeeze it sends what takes much memory to a server that has little.
// Arguments after -- go to the server in the trials. It reads /proc, and so needs Linux.
package main

import (
	"flag"
	"fmt"
	"os"
	"time"
)

type options struct {
	server           string
	seed             uint64
	requests, faults int64
	cycles           int
	memory           bool
	limit            time.Duration
	flags            []string
}

func main() {
	var o options
	flag.StringVar(&o.server, "server", "bin/nerite", "the server's executable")
	flag.Uint64Var(&o.seed, "seed", 1, "the seed of the traffic and the faults")
	flag.Int64Var(&o.requests, "requests", 1_000_000, "requests to send while faults are injected")
	flag.Int64Var(&o.faults, "faults", 200, "faults to inject")
	flag.IntVar(&o.cycles, "cycles", 200, "load and unload cycles after the faults")
	flag.BoolVar(&o.memory, "memory", true, "check memory, which the race detector's own would drown")
	flag.DurationVar(&o.limit, "limit", 20*time.Minute, "give up after so long")
	trials := flag.Bool("trials", false, "run the worker-kill and overload trials")
	squeeze := flag.Duration("squeeze", 0, "run the memory trials, with all of them together for so long")
	flag.Parse()
	o.flags = flag.Args()

	run := chaos
	if *trials {
		run = runTrials
	} else if *squeeze > 0 {
		run = func(o options) error { return runSqueeze(o, *squeeze) }
	}
	if err := run(o); err != nil {
		fmt.Fprintln(os.Stderr, "FAILED:", err)
		os.Exit(1)
	}
}
