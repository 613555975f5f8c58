// Command nerite serves a Triton model repository to Triton's clients.
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nerite-server/nerite/internal/logging"
	"github.com/nerite-server/nerite/internal/version"
)

// exitStatus ends the program with a status, after a command has said all that there is to say.
type exitStatus int

func (e exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

func main() {
	root, args := newRoot(), os.Args[1:]
	if len(args) > 0 && !strings.HasPrefix(args[0], cobra.ShellCompRequestCmd) {
		root.SetArgs(asTritonReads(root.Flags(), asPath(root, args)))
	}
	err := root.Execute()
	if status, ok := errors.AsType[exitStatus](err); ok {
		os.Exit(int(status))
	}
	if err != nil {
		out := logging.NewOutput(os.Stderr)
		fmt.Fprintln(out, "nerite:", logging.Text(err.Error(), "  "))
		_ = out.Sync() // A reader who has stalled must not keep the process alive.
		os.Exit(1)
	}
}

func newRoot() *cobra.Command {
	var settings settings
	var addressFile string
	root := &cobra.Command{
		Use: "nerite", Version: version.Number, Args: cobra.ArbitraryArgs,
		SilenceUsage: true, SilenceErrors: true, SuggestionsMinimumDistance: 2,
		RunE: func(command *cobra.Command, paths []string) error {
			paths, err := withoutServe(paths, len(settings.options.Repositories) > 0)
			if err != nil {
				return err
			}
			if len(paths)+len(settings.options.Repositories) == 0 {
				return errors.New("there is no model repository; name one with --model-repository, or see `nerite --help`")
			}
			if err := checkPaths(command, paths); err != nil {
				return err
			}
			return serve(command.Context(), &settings, command.Flags(), paths, addressFile)
		},
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
	}
	settings.declare(root.Flags())
	group{root.Flags(), "Network"}.text(&addressFile, "address-file", "", "write the three ports' addresses here as JSON, once the server is up")
	root.AddCommand(newBench(), newCheck(), newConfig(), newDoctor(), newInstall(), newOptimize(), newPull())
	addHelp(root)
	return root
}
