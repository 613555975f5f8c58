package export

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const uvRequirement = "uv==0.13.15"

//go:embed requirements.txt
var requirements string

// unneeded are packages that PyTorch's wheels ask for, but load only to run on a GPU.
const unneeded = "triton\ncuda-bindings\nnvidia-cusolver\nnvidia-nvtx\n"

// prepare brings the environment up to the requirements, and returns its interpreter. uv does
// nothing, and needs no network, when they are met, and it completes an install that was cut short.
func prepare(ctx context.Context, more []string, options Options) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("no folder for the export environment: %w", err)
	}
	home := filepath.Join(cache, "nerite", "export")
	held, err := lock(ctx, home, options.Say)
	if err != nil {
		return "", err
	}
	defer held.Close()
	uv, err := findUV(ctx, home, options.Python)
	if err != nil {
		return "", err
	}
	folder, wanted, excluded := filepath.Join(home, "env"), filepath.Join(home, "requirements.txt"), filepath.Join(home, "excludes.txt")
	interpreter := filepath.Join(folder, "bin", "python")
	err = errors.Join(os.WriteFile(wanted, []byte(requirements+strings.Join(more, "\n")), 0o666), os.WriteFile(excluded, []byte(unneeded), 0o666))
	steps := [][]string{{"pip", "install", "--python", interpreter, "--requirements", wanted, "--excludes", excluded}}
	if _, missing := os.Stat(interpreter); missing != nil {
		options.Say("Installing PyTorch and transformers in " + folder + ". This happens once, and serving does not need them.")
		steps = [][]string{{"venv", "--quiet", "--clear", "--python", ">=3.11", folder}, steps[0]}
	}
	for i := 0; err == nil && i < len(steps); i++ {
		cmd := command(ctx, uv, steps[i]...)
		cmd.Dir = home // The settings of a project in the user's folder do not apply.
		if index := os.Getenv("PIP_INDEX_URL"); index != "" {
			cmd.Env = append([]string{"UV_DEFAULT_INDEX=" + index}, os.Environ()...)
		}
		err = run(cmd, func(line string) {
			if strings.HasPrefix(line, "Downloading") || strings.HasPrefix(line, "Installed") {
				options.Say("  " + line)
			}
		}, true)
	}
	if err != nil {
		return "", fmt.Errorf("cannot install what an export needs; --export-python names a Python that has it: %w", err)
	}
	return interpreter, nil
}

// lock waits until no other pull is installing into the folder.
func lock(ctx context.Context, folder string, say func(string)) (*os.File, error) {
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return nil, err
	}
	held, err := os.Open(folder)
	for first := true; err == nil && errors.Is(unix.Flock(int(held.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK); first = false {
		if first {
			say("Waiting for another pull, which is installing into " + folder + ".")
		}
		select {
		case <-time.After(200 * time.Millisecond):
		case <-ctx.Done():
			return nil, errors.Join(context.Cause(ctx), held.Close())
		}
	}
	return held, err
}

// findUV returns a copy of the installer uv, which it fetches with pip. Where Python has no pip,
// the user's own uv will do.
func findUV(ctx context.Context, home, python string) (string, error) {
	folder := filepath.Join(home, strings.ReplaceAll(uvRequirement, "==", "-"))
	own := filepath.Join(folder, "bin", "uv")
	if _, err := os.Stat(own); err == nil {
		return own, nil
	}
	err := errors.New("there is no python3")
	if python != "" {
		err = run(command(ctx, python, "-m", "venv", "--clear", folder), func(string) {}, false)
	}
	if err == nil {
		err = run(command(ctx, filepath.Join(folder, "bin", "python"), "-m", "pip", "install", "--quiet", uvRequirement), func(string) {}, false)
	}
	if err == nil {
		return own, nil
	}
	if users, missing := exec.LookPath("uv"); missing == nil {
		return users, nil
	}
	return "", fmt.Errorf("an export needs uv, or a Python with venv and pip that can install it: %w", err)
}
