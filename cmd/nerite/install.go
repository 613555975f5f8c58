package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/nerite-server/nerite/internal/addon"
)

func newInstall() *cobra.Command {
	var s settings
	command := &cobra.Command{
		Use: "install cpu|cuda|openvino", Short: "Fetch ONNX Runtime for the CPU or a GPU, or OpenVINO",
		Long: "Fetch ONNX Runtime's GPU build with CUDA and cuDNN (2.4 GB), OpenVINO's plugin, or the CPU\n" +
			"build, which a program from `go install` lacks. It uses pip.\n" +
			"They go into a folder beside this program, where the server looks first; remove that folder to\n" +
			"undo it. The version of CUDA is chosen to suit the NVIDIA driver, which you install yourself.",
		Example:   "  nerite install cuda && nerite doctor --device=cuda",
		Args:      oneArgument("cpu, cuda or openvino"),
		ValidArgs: []string{string(addon.CPU), string(addon.CUDA), string(addon.OpenVINO)},
		RunE: func(command *cobra.Command, args []string) error {
			if !slices.Contains(command.ValidArgs, args[0]) {
				return fmt.Errorf("%q cannot be installed; expected cpu, cuda or openvino", args[0])
			}
			python, err := s.interpreter()
			if err != nil {
				return err
			}
			if python == "" {
				return errors.New("installing needs Python with pip, and none was found; name one with --python")
			}
			ctx, stop := untilSignal(command.Context())
			defer stop()
			wanted, home := addon.Addon(args[0]), addon.Home()
			if err := wanted.Install(ctx, home, python, command.ErrOrStderr()); err != nil {
				return err
			}
			_, err = fmt.Fprintf(command.OutOrStdout(), "Installed %s in %s\n", wanted.Requirement(), wanted.Folder(home))
			return err
		},
	}
	group{command.Flags(), ""}.text(&s.python, "python", "", "the interpreter or environment whose pip is used")
	return command
}
