package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/nerite-server/nerite/internal/diagnostic"
	"github.com/nerite-server/nerite/internal/pbtxt"
	"github.com/nerite-server/nerite/internal/tritonjson"
	"github.com/nerite-server/nerite/repository"
)

// inspection is what the flags of check and config say.
type inspection struct {
	settings
	json bool
}

func (i *inspection) declare(command *cobra.Command) {
	g, m := group{command.Flags(), ""}, &i.options.Models
	g.flags.SortFlags = false
	g.bool(&i.json, "json", false, "print JSON")
	g.text(&m.ConfigName, "model-config-name", "", "prefer configs/NAME.pbtxt to config.pbtxt")
	g.bool(&m.NoAutoComplete, "disable-auto-complete-config", false, "take configs as they are written")
	g.choice(&m.Device, "device", "where GPU configs run", "auto", "cpu", "cuda")
	g.text(&i.python, "python", "", "the interpreter or environment for model.py")
	g.text(&i.onnxLibrary, "onnxruntime-library", "", "the path of libonnxruntime")
	g.text(&i.backendDirectory, "backend-directory", "", backendDirectoryHelp)
	g.list(&i.backendConfig, "backend-config", "[BACKEND,]SETTING=VALUE")
}

// inspect judges what a path names. Unless runCode is set, it runs none of a model's code.
func (i *inspection) inspect(ctx context.Context, path string, runCode bool) ([]*repository.Finding, error) {
	i.checkOnly = !runCode
	backends, err := i.backends(zap.NewNop())
	if err != nil {
		return nil, err
	}
	var single loose
	defer single.remove()
	if info, err := os.Stat(path); err == nil && !info.IsDir() && isONNX(path) {
		if _, err := single.gather([]string{path}); err != nil {
			return nil, err
		}
	}
	m := &i.options.Models
	findings, err := repository.Check(ctx, repository.Options{
		Backends: single.adapt(backends), Metrics: prometheus.NewRegistry(),
		ConfigName: m.ConfigName, Strict: m.NoAutoComplete, Device: m.Device,
	}, cmp.Or(single.dir, path))
	// Paths are shown as they were typed.
	typed, _ := filepath.Abs(path)
	respell := strings.NewReplacer(typed, filepath.Clean(path))
	for _, finding := range findings {
		if finding.Path = respell.Replace(finding.Path); single.dir != "" {
			finding.Path = path
		}
		for n := range finding.Problems {
			problem := &finding.Problems[n]
			if problem.File, problem.Message = respell.Replace(problem.File), respell.Replace(problem.Message); single.dir != "" {
				problem.File = path
			}
		}
	}
	return findings, err
}

func oneArgument(what string) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("%s takes %s, but got %d arguments; see `nerite help %[1]s`", command.Name(), what, len(args))
		}
		return nil
	}
}

func newCheck() *cobra.Command {
	var i inspection
	command := &cobra.Command{
		Use: "check PATH", Short: "Report every problem of a repository, a model or a config",
		Long: "Report every problem of a repository, a model's folder, an ONNX file or a lone config file, and\n" +
			"what would differ from Triton. No model code runs.\n\n" +
			"The exit status is 0 if all is fine, 1 if anything is invalid, and 3 if all is valid but\n" +
			"something needs what Nerite lacks.",
		Example: "  nerite check models\n  nerite check models/resnet/config.pbtxt --json",
		Args:    oneArgument("one path"),
		RunE: func(command *cobra.Command, args []string) error {
			findings, err := i.inspect(command.Context(), args[0], false)
			if err != nil { // Tools get a report all the same.
				if !i.json {
					return err
				}
				findings = []*repository.Finding{{Path: args[0], Problems: []diagnostic.Problem{{Severity: diagnostic.Invalid, File: args[0], Message: err.Error()}}}}
			}
			r := newReport(findings)
			if i.json {
				return cmp.Or(printJSON(command.OutOrStdout(), r), r.exit())
			}
			r.print(command.OutOrStdout())
			return r.exit()
		},
	}
	i.declare(command)
	return command
}

func newConfig() *cobra.Command {
	var i inspection
	command := &cobra.Command{
		Use: "config MODEL_DIR", Short: "Print a model's completed config",
		Long: "Print the config with which the highest version of a model would be served here. MODEL_DIR may also\n" +
			"be an ONNX file. A model.py is imported, and its auto_complete_config runs.",
		Example: "  nerite config models/resnet\n  nerite config model.onnx --json",
		Args:    oneArgument("one model's folder"),
		RunE: func(command *cobra.Command, args []string) error {
			if info, err := os.Stat(args[0]); err == nil && (info.IsDir() && !repository.IsModel(args[0]) || !info.IsDir() && !isONNX(args[0])) {
				return fmt.Errorf("%s is not one model; expected a folder with config.pbtxt or 1/, or an ONNX file", args[0])
			}
			findings, err := i.inspect(command.Context(), args[0], true)
			if err != nil {
				return err
			}
			printProblems(command.ErrOrStderr(), findings[0].Problems)
			if findings[0].Config == nil {
				return newReport(findings).exit()
			}
			if !i.json {
				_, err = fmt.Fprint(command.OutOrStdout(), pbtxt.Format(findings[0].Config))
				return err
			}
			text, err := tritonjson.Marshal(findings[0].Config)
			return cmp.Or(err, printJSON(command.OutOrStdout(), json.RawMessage(text)))
		},
	}
	i.declare(command)
	return command
}
