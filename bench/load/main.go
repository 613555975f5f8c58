// Command load sends the requests of a file to a v2 server, checks every answer, and prints what it
// measured as JSON. It shares the cores with the server, so it speaks HTTP itself, from messages
// that are encoded beforehand.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"time"
)

type options struct {
	address, protocol string
	clients           int
	rate              float64
	deadline          time.Duration
}

// A transport carries calls to the server.
type transport interface {
	// start sends a call for one of the clients. The transport then hands it to its round's finish,
	// and sends it again for as long as that returns true.
	start(client int, c *call)
}

func main() {
	var o options
	flag.StringVar(&o.address, "address", "127.0.0.1:8001", "the server's port for the protocol")
	flag.StringVar(&o.protocol, "protocol", "grpc", "grpc, stream or json")
	flag.IntVar(&o.clients, "clients", 1, "clients, each of which sends a request when it has its last answer")
	flag.Float64Var(&o.rate, "rate", 0, "send so many gRPC requests a second instead, whatever the answers")
	flag.DurationVar(&o.deadline, "deadline", 0, "give gRPC requests this deadline, and count refusals and late answers as lost")
	warmUp := flag.Duration("warm-up", time.Second, "time before the measurement, whose end is marked by a line")
	duration := flag.Duration("duration", 2*time.Second, "time to measure for")
	flag.Parse()

	cases, err := readCases(flag.Arg(0), o.protocol)
	check(err)
	var t transport
	switch {
	case o.protocol == "grpc" || o.protocol == "stream":
		t, err = dialGRPC(&o)
	case o.protocol == "json" && o.rate == 0 && o.deadline == 0:
		t, err = dialHTTP(&o)
	default:
		err = fmt.Errorf("-protocol is %q; expected grpc, stream or, without a rate or deadline, json", o.protocol)
	}
	check(err)
	_, err = run(t, cases, &o, *warmUp)
	check(err)
	fmt.Println("warm")
	result, err := run(t, cases, &o, *duration)
	check(err)
	check(json.NewEncoder(os.Stdout).Encode(result))
}

// check ends the program, because a run with one fault has no result.
func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "load:", err)
		os.Exit(1)
	}
}
