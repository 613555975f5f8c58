package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nerite-server/nerite/cmd/nerite/internal/load"
)

// sweep is what the flags of bench say.
type sweep struct {
	load.Target
	input    string
	shapes   []string
	clients  []int
	duration time.Duration
	json     bool
}

func newBench() *cobra.Command {
	var s sweep
	command := &cobra.Command{
		Use: "bench MODEL", Short: "Measure a model of a running server under rising load",
		Long: "Measure a model of a running server, which may be any that speaks the v2 protocol. Each client sends\n" +
			"its next request when it has an answer. The inputs are made up from the model's metadata, unless\n" +
			"--input gives them. The exit status is 1 if any request failed.",
		Example: "  nerite bench iris\n  nerite bench minilm --url=grpc://localhost:8001 --input=requests.json --clients=1,8,64",
		Args:    oneArgument("one model's name"), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, args []string) error {
			ctx, stop := untilSignal(command.Context())
			defer stop()
			s.Model = args[0]
			points, err := s.run(ctx, command.ErrOrStderr())
			if len(points) == 0 {
				return err
			}
			return errors.Join(err, s.print(command.OutOrStdout(), points)) // A sweep that was cut short keeps what it has.
		},
	}
	g := group{command.Flags(), ""}
	g.flags.SortFlags = false
	g.text(&s.URL, "url", "http://localhost:8000", "the server, after http://, https://, grpc:// or grpcs://")
	g.text(&s.Version, "model-version", "", "the model's version (default the server's choice)")
	g.list(&s.Headers, "header", "'Name: value', such as 'Authorization: Bearer TOKEN'")
	g.text(&s.input, "input", "", "a file of request bodies in the protocol's JSON, which are sent in turn")
	g.list(&s.shapes, "shape", "the whole shape of a made-up input, such as input_ids:1,128")
	g.add("clients", "string", "1,2,4,8,16,32,64", "the numbers of clients to try", s.setClients)
	g.duration(&s.duration, "seconds", 2*time.Second, time.Second, "how long each number is measured")
	g.bool(&s.json, "json", false, "print JSON")
	return command
}

func (s *sweep) setClients(text string) error {
	s.clients = nil
	for word := range strings.SplitSeq(text, ",") {
		n, err := strconv.Atoi(strings.TrimSpace(word))
		if err != nil || n < 1 || n > load.MaxClients {
			return fmt.Errorf("expected whole numbers from 1 to %d, with commas between them", load.MaxClients)
		}
		s.clients = append(s.clients, n)
	}
	return nil
}

func (s *sweep) run(ctx context.Context, progress io.Writer) (points []load.Point, err error) {
	if s.input != "" && len(s.shapes) > 0 {
		return nil, errors.New("--shape is for inputs that are made up; leave it out, or --input")
	}
	client, err := load.Dial(ctx, s.Target)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	requests, advice := make([]load.Request, 1), ""
	if s.input != "" {
		requests, err = load.ReadRequests(s.input)
	} else {
		requests[0], err = client.Generate(s.shapes)
		advice = "\nThe inputs were made up; --shape and --input give others."
	}
	if err != nil {
		return nil, err
	}
	for i, clients := range s.clients {
		fmt.Fprintf(progress, "[%d/%d] %d at once: ", i+1, len(s.clients), clients)
		point, err := client.Measure(ctx, requests, clients, s.duration)
		if err != nil {
			fmt.Fprintln(progress, "stopped")
			if i == 0 && point.Errors > 0 && ctx.Err() == nil {
				err = fmt.Errorf("%w%s", err, advice)
			}
			return points, err
		}
		fmt.Fprintf(progress, "%s requests a second\n", load.Figure(point.Rate))
		points = append(points, point)
	}
	return points, nil
}

func (s *sweep) print(out io.Writer, points []load.Point) (err error) {
	if s.json {
		err = printJSON(out, map[string]any{"model": s.Model, "url": s.URL, "points": points})
	} else {
		load.PrintTable(out, points)
		load.PrintPlot(out, points)
	}
	for _, p := range points {
		if p.Errors > 0 {
			return errors.Join(err, fmt.Errorf("with %d clients, %d requests failed, such as: %s", p.Clients, p.Errors, p.Error))
		}
	}
	return err
}
