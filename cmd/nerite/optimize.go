package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/nerite-server/nerite/backend/python"
	"github.com/nerite-server/nerite/cmd/nerite/internal/load"
	"github.com/nerite-server/nerite/cmd/nerite/internal/optimize"
	"github.com/nerite-server/nerite/internal/diagnostic"
	"github.com/nerite-server/nerite/repository"
)

func newOptimize() *cobra.Command {
	var i inspection
	var job optimize.Job
	command := &cobra.Command{
		Use: "optimize MODEL_DIR", Short: "Try faster forms of an ONNX model on your samples",
		Long: "Try the highest version of an ONNX model with fused attention, with static int8 and on OpenVINO. Each\n" +
			"is served on this machine's CPU, and its speed and answers are compared with the original's.\n" +
			"Nothing is written without --write.",
		Example: "  nerite optimize models/all-MiniLM-L6-v2 --samples=sentences.txt\n  nerite optimize models/resnet --samples=requests.json --write=int8",
		Args:    oneArgument("one model's folder"),
		RunE: func(command *cobra.Command, args []string) error {
			ctx, stop := untilSignal(command.Context())
			defer stop()
			job.Folder, job.Tool.Say = args[0], func(line string) { fmt.Fprintln(command.ErrOrStderr(), cell(line)) }
			if err := i.complete(ctx, &job, command.ErrOrStderr()); err != nil {
				return err
			}
			report, err := job.Run(ctx)
			if report != nil && i.json {
				return errors.Join(err, printJSON(command.OutOrStdout(), report))
			} else if report != nil {
				printCandidates(command.OutOrStdout(), report)
			}
			return err
		},
	}
	g := group{command.Flags(), ""}
	g.flags.SortFlags = false
	g.text(&job.Samples, "samples", "", "a file of request bodies in the protocol's JSON, or a .txt file with a text a line")
	g.choice(&job.Write, "write", "the candidate to add as the model's next version", "none", optimize.Fused, optimize.Int8)
	g.duration(&job.Duration, "seconds", time.Second, time.Second, "how long each measurement takes")
	g.bool(&i.json, "json", false, "print JSON")
	g.text(&job.Tool.Prepared, "tools-python", "", "a Python that has ONNX's tools (default one made in the user's cache)")
	g.text(&i.onnxLibrary, "onnxruntime-library", "", "the path of libonnxruntime")
	return command
}

// complete fills in what the job needs beyond its flags.
func (i *inspection) complete(ctx context.Context, job *optimize.Job, problems io.Writer) (err error) {
	if !repository.IsModel(job.Folder) {
		return fmt.Errorf("%s is not one model; expected a folder with 1/model.onnx, such as models/NAME", job.Folder)
	}
	if job.Samples == "" {
		return errors.New("there are no samples to measure on; name a file of them with --samples")
	}
	if job.Write == "none" {
		job.Write = ""
	}
	if job.Tool.Prepared != "" {
		if job.Tool.Prepared, err = python.FindInterpreter(job.Tool.Prepared); err != nil {
			return fmt.Errorf("--tools-python: %w", err)
		}
	}
	job.Tool.Python, _ = i.interpreter() // Installing the tools says so if it needs one.
	i.options.Models.Device = "cpu"
	findings, err := i.inspect(ctx, job.Folder, false)
	if err != nil {
		return err
	}
	if job.Config = findings[0].Config; job.Config == nil {
		printProblems(problems, findings[0].Problems)
		return fmt.Errorf("%s cannot be optimized; expected an ONNX model that loads", job.Folder)
	}
	if job.Backends, err = i.backends(zap.NewNop()); err != nil {
		return err
	}
	facts, _, _ := runtimeOf(job.Backends).Diagnose()
	for _, fact := range facts { // Without it the CPU would serve, and be measured in its name.
		if fact.Name == "provider "+optimize.OpenVINO && fact.State != diagnostic.OK {
			job.NoOpenVINO = fact.Detail + "; " + fact.Fix
		}
	}
	return nil
}

func printCandidates(out io.Writer, report *optimize.Report) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "candidate\tp50 ms\trequests/s\tspeed-up\toutput\tlargest difference\tlowest cosine\tagreement")
	notes := fmt.Sprintf("\nAnswers were compared on %d samples that calibration did not see.\n", report.Judged)
	for _, c := range report.Candidates {
		if c.Skipped != "" {
			notes += fmt.Sprintf("%s was skipped: %s\n", c.Name, cell(c.Skipped))
			continue
		}
		if c.Name == optimize.OpenVINO {
			notes += "To use openvino, add this to config.pbtxt: optimization { execution_accelerators { cpu_execution_accelerator { name: \"openvino\" } } }\n"
		}
		speed := fmt.Sprintf("%s\t%s\t%s\t%.2f", c.Name, load.Figure(c.Latency), load.Figure(c.Rate), c.Rate/report.Candidates[0].Rate)
		for _, d := range c.Outputs {
			apart := "-\t-"
			if d.Largest != nil {
				apart = fmt.Sprintf("%.2g\t%.5f", *d.Largest, *d.Cosine)
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t%.1f%%\n", speed, cell(d.Name), apart, 100*d.Agreement)
			speed = "\t\t\t"
		}
	}
	_ = table.Flush() // The notes meet the same error.
	if report.Written == "" {
		fmt.Fprintln(out, notes+"Nothing was written; --write=CANDIDATE adds one as the next version.")
	} else {
		fmt.Fprintf(out, "%sWrote %s. Remove that folder to go back.\n", notes, cell(report.Written))
	}
}
