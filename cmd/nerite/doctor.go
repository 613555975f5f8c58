package main

import (
	"cmp"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/cmd/nerite/internal/doctor"
)

// runtimeOf returns the ONNX backend among the built-in ones.
func runtimeOf(backends []backend.Backend) doctor.Runtime {
	for _, b := range backends {
		if runtime, ok := b.(doctor.Runtime); ok {
			return runtime
		}
	}
	panic("the ONNX backend is not built in")
}

func newDoctor() *cobra.Command {
	var i inspection
	command := &cobra.Command{
		Use: "doctor", Short: "Report what this machine offers, and how to mend what it lacks",
		Long: "Try ONNX Runtime and each of its providers, the NVIDIA driver and Python, and show the limits on\n" +
			"memory and CPU. Each line that fails names its fix.\n\n" +
			"The exit status is 1 if ONNX models cannot be served on the device that --device asks for.",
		Example: "  nerite doctor --device=cuda\n  nerite doctor --json",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			backends, err := i.backends(zap.NewNop())
			if err != nil {
				return err
			}
			python, _ := i.interpreter() // The backends have it too.
			r := doctor.Examine(command.Context(), runtimeOf(backends), cmp.Or(i.options.Models.Device, "auto"), python)
			if i.json {
				err = printJSON(command.OutOrStdout(), r)
			} else {
				r.Print(command.OutOrStdout())
			}
			if err == nil && r.ServesOn == "" {
				return exitStatus(1)
			}
			return err
		},
	}
	g := group{command.Flags(), ""}
	g.flags.SortFlags = false
	g.bool(&i.json, "json", false, "print JSON")
	g.choice(&i.options.Models.Device, "device", "the device that has to serve", "auto", "cpu", "cuda")
	g.text(&i.python, "python", "", "the interpreter or environment for model.py")
	g.text(&i.onnxLibrary, "onnxruntime-library", "", "the path of libonnxruntime")
	return command
}
