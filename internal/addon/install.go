package addon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
)

// Install has python's pip fetch the add-on for the executable in home, in place of any earlier one.
// If that fails, the earlier one stays. Python's environment is not changed.
func (a Addon) Install(ctx context.Context, home, python string, out io.Writer) error {
	if home == "" {
		return errors.New("the system does not tell where this program lies")
	}
	scratch, err := os.MkdirTemp(home, ".install-")
	if err != nil {
		return fmt.Errorf("%w; run the command as a user who may write to %s", err, home)
	}
	defer os.RemoveAll(scratch)
	run := func(program string, args ...string) error {
		command := exec.CommandContext(ctx, program, args...)
		command.Stdout, command.Stderr = out, out
		// The wheels are gigabytes, which /tmp may not hold.
		command.Env = append(os.Environ(), "TMPDIR="+scratch, "PIP_USER=0", "PIP_ROOT_USER_ACTION=ignore")
		return command.Run()
	}
	if exec.CommandContext(ctx, python, "-m", "pip", "--version").Run() != nil { // Those that uv makes have none.
		if err := run(python, "-m", "venv", filepath.Join(scratch, "pip")); err != nil {
			return fmt.Errorf("%s has no pip and cannot make an environment (%w); name another with --python", python, err)
		}
		python = filepath.Join(scratch, "pip", "bin", "python")
	}
	// Only the native libraries are used, so any version of Python that has wheels will do.
	fresh, requirement := filepath.Join(scratch, "new"), a.Requirement()
	if err := run(python, "-m", "pip", "install", "--disable-pip-version-check", "--no-compile", "--no-warn-conflicts",
		"--only-binary=:all:", "--python-version=3.12", "--target", fresh, requirement); err != nil {
		return fmt.Errorf("pip could not install %s (%w); its own message is above", requirement, err)
	}
	if err := os.Rename(a.Folder(home), filepath.Join(scratch, "old")); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return os.Rename(fresh, a.Folder(home))
}
