package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nerite-server/nerite/internal/suggest"
)

const overview = `Nerite serves a Triton model repository to Triton's clients.

Usage:
  nerite PATH... [flags]         serve repositories, model folders or .onnx files
  nerite --model-repository=DIR  the same, with the flags of tritonserver
  nerite serve [PATH...]         the same; the default is models, where pull puts them
  nerite COMMAND

Examples:
  nerite model.onnx              serve one file; the console is at localhost:8000/ui
  nerite models --watch          serve a repository, and reload what is saved
  nerite check models            find every problem, without running anything
  nerite pull Xenova/all-MiniLM-L6-v2

Commands:
`

// commonFlags are those of the short help.
var commonFlags = []string{
	"model-repository", "model-control-mode", "load-model", "watch", "device", "python", "debug-model",
	"host", "http-port", "grpc-port", "metrics-port", "token-file", "tls-cert", "tls-key",
}

func addHelp(root *cobra.Command) {
	topic := &cobra.Command{Use: "flags", Short: "Every flag of the server", Hidden: true, Args: cobra.NoArgs}
	topic.Run = func(command *cobra.Command, _ []string) { command.HelpFunc()(command, nil) }
	root.AddCommand(topic)
	ordinary := root.HelpFunc()
	root.SetHelpFunc(func(command *cobra.Command, args []string) {
		switch out := command.OutOrStdout(); command {
		case topic:
			printFlags(out, root.Flags(), func(string) bool { return true })
		case root:
			fmt.Fprint(out, overview)
			for _, sub := range root.Commands() {
				if sub.IsAvailableCommand() {
					fmt.Fprintf(out, "  %-12s%s\n", sub.Name(), sub.Short)
				}
			}
			printFlags(out, root.Flags(), func(name string) bool { return slices.Contains(commonFlags, name) })
			fmt.Fprintln(out, "\nSee also `nerite help flags` for every flag, `nerite help COMMAND` and `nerite --version`.")
		default:
			ordinary(command, args)
		}
	})
	root.SetFlagErrorFunc(explainFlag)
	for _, name := range []string{"model-control-mode", "device", "log-format", "grpc-infer-response-compression-level"} {
		_, choices, _ := strings.Cut(root.Flags().Lookup(name).Usage, ": ")
		// This fails only for a flag that does not exist.
		_ = root.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(strings.Split(choices, ", "), cobra.ShellCompDirectiveNoFileComp))
	}
}

func printFlags(out io.Writer, flags *pflag.FlagSet, wanted func(name string) bool) {
	var headings []string
	lines := map[string]string{}
	flags.VisitAll(func(flag *pflag.Flag) {
		for _, heading := range flag.Annotations[groupAnnotation] {
			if !wanted(flag.Name) {
				continue
			}
			if lines[heading] == "" {
				headings = append(headings, heading)
			}
			value := map[string]string{"string": "=TEXT", "int": "=N", "number": "=N", "regexp": "=REGEXP"}[flag.Value.Type()]
			if flag.DefValue != "" && flag.DefValue != "false" {
				value = "=" + flag.DefValue
			}
			lines[heading] += fmt.Sprintf("  %-29s\t%s\n", "--"+flag.Name+value, flag.Usage)
		}
	})
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer table.Flush()
	for _, heading := range headings {
		fmt.Fprintf(table, "\n%s:\n%s", heading, lines[heading])
	}
}

// explainFlag suggests the flag that an unknown one may have been meant as.
func explainFlag(command *cobra.Command, err error) error {
	word, unknown := strings.CutPrefix(err.Error(), "unknown flag: --")
	if !unknown {
		return err
	}
	var names []string
	command.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	if near := suggest.Closest(word, names); near != "" {
		return fmt.Errorf("%w; did you mean --%s?", err, near)
	}
	if command.HasParent() {
		return fmt.Errorf("%w; see `nerite help %s`", err, command.Name())
	}
	return fmt.Errorf("%w; see `nerite help flags`", err)
}
