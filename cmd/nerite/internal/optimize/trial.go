package optimize

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/cmd/nerite/internal/load"
	"github.com/nerite-server/nerite/internal/pbtxt"
	"github.com/nerite-server/nerite/server"
)

// rounds is how often the candidates take turns. Their medians are reported.
const rounds = 3

// A trial is one candidate in the server that measures them.
type trial struct {
	*Candidate
	client           *load.Client
	answers          [][]backend.Tensor
	latencies, rates []float64
}

// try serves the candidates side by side, as they would be served for real, and fills in their figures.
func (j *Job) try(ctx context.Context, candidates []*Candidate, source source, work string, samples []load.Request) error {
	repository := filepath.Join(work, "repository")
	if err := j.layOut(repository, candidates, source, work); err != nil {
		return err
	}
	running, err := server.Start(ctx, server.Options{
		Repositories: []string{repository}, Backends: j.Backends, GRPC: server.Listener{Address: "127.0.0.1:0"},
		Models: server.ModelOptions{TolerateErrors: true, Device: "cpu"}, NoCPUMetrics: true, NoGPUMetrics: true,
	})
	if err != nil {
		return err
	}
	defer func() { _ = running.Shutdown(context.WithoutCancel(ctx)) }() // It holds nothing that is to be kept.
	var trials []*trial
	for _, c := range candidates {
		if c.Skipped != "" {
			continue
		}
		t := &trial{Candidate: c}
		if err = t.start(ctx, running, everySecond(samples)); t.client != nil {
			defer t.client.Close()
		}
		switch {
		case err == nil:
			trials = append(trials, t)
			c.Outputs = compare(trials[0].answers, t.answers)
		case c.Name == Original || ctx.Err() != nil:
			return fmt.Errorf("the model as it is fails: %w", err)
		default:
			c.Skipped = err.Error()
		}
	}
	return j.measure(ctx, trials, samples)
}

// layOut writes a repository with a model for each candidate, whose files are links.
func (j *Job) layOut(repository string, candidates []*Candidate, source source, work string) (err error) {
	beside, err := os.ReadDir(source.model)
	hasConfig := slices.ContainsFunc(beside, func(e os.DirEntry) bool { return e.Name() == "config.pbtxt" })
	for _, c := range candidates {
		if c.Skipped != "" {
			continue
		}
		folder, config := filepath.Join(repository, c.Name), proto.CloneOf(j.Config)
		config.Name, config.VersionPolicy = "", nil
		if err = errors.Join(err, os.MkdirAll(folder, 0o777)); c.Name == Fused || c.Name == Int8 {
			err = errors.Join(err, source.assemble(filepath.Join(folder, "1"), filepath.Join(work, c.Name), os.Symlink))
		} else {
			err = errors.Join(err, os.Symlink(source.folder(), filepath.Join(folder, "1")))
		}
		if c.Name == OpenVINO {
			config = withOpenVINO(config)
		}
		if hasConfig || c.Name == OpenVINO { // Without one, the server decides for each file how to batch it.
			err = errors.Join(err, os.WriteFile(filepath.Join(folder, "config.pbtxt"), []byte(pbtxt.Format(config)), 0o666))
		}
		for _, entry := range beside { // Labels, and the inputs of a warm-up.
			if _, isText := strconv.Atoi(entry.Name()); isText != nil && entry.Name() != "config.pbtxt" {
				err = errors.Join(err, os.Symlink(filepath.Join(source.model, entry.Name()), filepath.Join(folder, entry.Name())))
			}
		}
	}
	return err
}

// start connects to the candidate, and collects its answers to the samples that judge it.
func (t *trial) start(ctx context.Context, running *server.Server, samples []load.Request) error {
	models, err := running.Models(ctx)
	if err != nil {
		return err
	}
	for _, model := range models {
		if model.Name == t.Name && model.State != "READY" {
			return errors.New(model.Reason)
		}
	}
	if t.client, err = load.Dial(ctx, load.Target{URL: "grpc://" + running.Addresses().GRPC, Model: t.Name}); err != nil {
		return err
	}
	for i, sample := range samples {
		answer, err := t.client.Infer(ctx, sample)
		if err != nil {
			return fmt.Errorf("sample %d: %w", 2*i+2, err)
		}
		t.answers = append(t.answers, answer)
	}
	return nil
}

func (j *Job) measure(ctx context.Context, trials []*trial, samples []load.Request) error {
	many := min(16*runtime.NumCPU(), load.MaxClients)
	for round := range rounds {
		j.Tool.Say(fmt.Sprintf("Measuring with 1 and %d clients, round %d of %d.", many, round+1, rounds))
		for _, t := range trials {
			alone, err := t.client.Measure(ctx, samples, 1, j.Duration)
			busy, busyErr := t.client.Measure(ctx, samples, many, j.Duration)
			if err = errors.Join(err, busyErr); err == nil && alone.Errors+busy.Errors > 0 {
				err = errors.New(max(alone.Error, busy.Error))
			}
			if err != nil {
				return fmt.Errorf("the %s model fails under load: %w", t.Name, err)
			}
			t.latencies, t.rates = append(t.latencies, alone.P50), append(t.rates, busy.Rate)
		}
	}
	for _, t := range trials {
		slices.Sort(t.latencies)
		slices.Sort(t.rates)
		t.Latency, t.Rate = t.latencies[rounds/2], t.rates[rounds/2]
	}
	return nil
}
