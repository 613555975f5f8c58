// Command nerite serves a Triton model repository to Triton's clients.
package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/nerite-server/nerite/internal/logging"
	"github.com/nerite-server/nerite/internal/version"
)

func main() {
	root := newRoot()
	root.SetArgs(asTritonReads(root.Flags(), os.Args[1:]))
	if err := root.Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "nerite:", logging.Text(err.Error(), "  "))
		os.Exit(1)
	}
}

func newRoot() *cobra.Command {
	var settings settings
	root := &cobra.Command{
		Use: "nerite --model-repository=DIR", Short: "Serve a Triton model repository", Version: version.Number,
		Args: cobra.NoArgs, SilenceUsage: true, SilenceErrors: true,
		RunE: func(command *cobra.Command, _ []string) error {
			return serve(command.Context(), &settings, command.Flags())
		},
	}
	settings.declare(root.Flags())
	return root
}
