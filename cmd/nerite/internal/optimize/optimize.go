// Package optimize tries changes to an ONNX model, and measures what each does to its speed and answers.
package optimize

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/cmd/nerite/internal/load"
	"github.com/nerite-server/nerite/internal/pytool"
	"github.com/nerite-server/nerite/internal/textfile"
	"github.com/nerite-server/nerite/proto/inference"
)

//go:embed candidates.py
var script []byte

//go:embed requirements.txt
var requirements string

// The candidates. Fused and Int8 are new files, and OpenVINO runs the original one.
const (
	Original = "original"
	Fused    = "fused"
	Int8     = "int8"
	OpenVINO = "openvino"
)

// A Job is one model to optimize.
type Job struct {
	// Folder is the model's, and Config the completed config of its highest version.
	Folder string
	Config *inference.ModelConfig
	// Samples is a file of request bodies or, if its name ends in .txt, of texts.
	Samples string
	// Write is the candidate that becomes the model's next version, or is empty.
	Write string
	// Duration is that of each of a candidate's measurements.
	Duration time.Duration
	Backends []backend.Backend
	// NoOpenVINO says why that provider cannot run here, or is empty.
	NoOpenVINO string
	Tool       pytool.Options
}

// A Report is the outcome of a Job.
type Report struct {
	Candidates []*Candidate `json:"candidates"`
	// Judged is the number of samples on which answers were compared. Calibration saw none of them.
	Judged int `json:"judged_samples"`
	// Written is the folder of the new version, or is empty.
	Written string `json:"written,omitempty"`
}

// A Candidate is the model in one form. If it was skipped, it has a name and the reason alone.
type Candidate struct {
	Name    string `json:"name"`
	Skipped string `json:"skipped,omitempty"`
	// Latency is one client's median, and Rate what many clients get in a second.
	Latency float64      `json:"p50_ms,omitempty"`
	Rate    float64      `json:"rate,omitempty"`
	Outputs []Difference `json:"outputs,omitempty"`
}

// Run makes the candidates in a temporary folder and measures them. It changes the model's own
// folder only if the job says to.
func (j *Job) Run(ctx context.Context) (*Report, error) {
	source, err := findSource(j.Folder, j.Config)
	if err != nil {
		return nil, err
	}
	work, err := os.MkdirTemp("", "nerite-optimize-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(work)
	samples, err := j.prepare(ctx, source, work)
	if err != nil {
		return nil, err
	}
	report := &Report{Judged: len(samples) / 2}
	for _, name := range []string{Original, Fused, Int8} {
		reason, _ := os.ReadFile(filepath.Join(work, name+".skipped")) // Most have none.
		report.Candidates = append(report.Candidates, &Candidate{Name: name, Skipped: string(reason)})
	}
	report.Candidates = append(report.Candidates, &Candidate{Name: OpenVINO, Skipped: j.NoOpenVINO})
	if err := j.try(ctx, report.Candidates, source, work, samples); err != nil {
		return nil, err
	}
	for _, c := range report.Candidates {
		if c.Name == j.Write && c.Skipped != "" {
			return report, fmt.Errorf("nothing was written, since there is no %s model: %s", c.Name, c.Skipped)
		}
	}
	if j.Write != "" {
		report.Written, err = source.writeNext(filepath.Join(work, j.Write))
	}
	return report, err
}

// prepare has the candidates' files made, and returns the samples as requests.
func (j *Job) prepare(ctx context.Context, source source, work string) ([]load.Request, error) {
	name, content, err := j.readSamples(source)
	if err != nil {
		return nil, err
	}
	program := filepath.Join(work, "candidates.py")
	if err := errors.Join(os.WriteFile(program, script, 0o600), os.WriteFile(filepath.Join(work, name), content, 0o600)); err != nil {
		return nil, err
	}
	tool := pytool.Tool{Name: "optimize", Requirements: requirements, Job: "optimizing", Contents: "ONNX's tools", Flag: "--tools-python"}
	if err := tool.Run(ctx, j.Tool, program, source.file(), work); err != nil {
		return nil, fmt.Errorf("cannot make the candidates: %w", err)
	}
	return load.ReadRequests(filepath.Join(work, "samples.json"))
}

// readSamples returns the name and content of the file in which candidates.py takes them.
func (j *Job) readSamples(source source) (name string, content []byte, err error) {
	var samples []any
	if name = "samples.json"; strings.EqualFold(filepath.Ext(j.Samples), ".txt") {
		if _, err := os.Stat(filepath.Join(source.folder(), "tokenizer.json")); err != nil {
			return "", nil, fmt.Errorf("texts need a tokenizer.json in %s; give the samples as request bodies", source.folder())
		}
		var text string
		text, err = textfile.Read(j.Samples)
		for line := range strings.Lines(text) {
			if line = strings.TrimSpace(line); line != "" {
				samples = append(samples, line)
			}
		}
		name = "texts.json"
		content, _ = json.Marshal(samples) // They are all strings.
	} else {
		var requests []load.Request
		requests, err = load.ReadRequests(j.Samples)
		var lines [][]byte
		for _, r := range requests {
			line, _ := json.Marshal(r) // It has just been decoded.
			samples, lines = append(samples, r), append(lines, line)
		}
		content = bytes.Join(lines, []byte("\n"))
	}
	if err == nil && len(samples) < 2 {
		err = fmt.Errorf("%s has %d samples; expected at least 2, and better 100, since half calibrate and half judge", j.Samples, len(samples))
	}
	return name, content, err
}

// withOpenVINO returns the config with that provider in place of any other for the CPU.
func withOpenVINO(config *inference.ModelConfig) *inference.ModelConfig {
	type accelerators = inference.ModelOptimizationPolicy_ExecutionAccelerators
	config = proto.CloneOf(config)
	config.Optimization = cmp.Or(config.GetOptimization(), &inference.ModelOptimizationPolicy{})
	config.Optimization.ExecutionAccelerators = &accelerators{
		CpuExecutionAccelerator: []*inference.ModelOptimizationPolicy_ExecutionAccelerators_Accelerator{{Name: OpenVINO}},
	}
	return config
}

// everySecond returns the samples that calibration has not seen.
func everySecond(samples []load.Request) (judged []load.Request) {
	for pair := range slices.Chunk(samples, 2) {
		judged = append(judged, pair[1:]...)
	}
	return judged
}
