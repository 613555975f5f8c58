package pytool

import (
	"context"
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

// prepare brings the environment up to the requirements, and returns its interpreter. uv does
// nothing, and needs no network, when they are met, and it completes an install that was cut short.
func (t Tool) prepare(ctx context.Context, options Options) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("no folder for the environment of %s: %w", t.Job, err)
	}
	home := filepath.Join(cache, "nerite", t.Name)
	held, err := lock(ctx, home, options.Say)
	if err != nil {
		return "", err
	}
	defer held.Close()
	uv, err := t.findUV(ctx, home, options.Python)
	if err != nil {
		return "", err
	}
	folder, wanted, excluded := filepath.Join(home, "env"), filepath.Join(home, "requirements.txt"), filepath.Join(home, "excludes.txt")
	interpreter := filepath.Join(folder, "bin", "python")
	err = errors.Join(os.WriteFile(wanted, []byte(t.Requirements), 0o666), os.WriteFile(excluded, []byte(t.Excludes), 0o666))
	steps := [][]string{{"pip", "install", "--python", interpreter, "--requirements", wanted, "--excludes", excluded}}
	if _, missing := os.Stat(interpreter); missing != nil {
		options.Say("Installing " + t.Contents + " in " + folder + ". This happens once, and serving does not need them.")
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
		return "", fmt.Errorf("cannot install what %s needs; %s names a Python that has it: %w", t.Job, t.Flag, err)
	}
	return interpreter, nil
}

// lock waits until no other command is installing into the folder.
func lock(ctx context.Context, folder string, say func(string)) (*os.File, error) {
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return nil, err
	}
	held, err := os.Open(folder)
	for first := true; err == nil && errors.Is(unix.Flock(int(held.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK); first = false {
		if first {
			say("Waiting for another command, which is installing into " + folder + ".")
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
func (t Tool) findUV(ctx context.Context, home, python string) (string, error) {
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
	return "", fmt.Errorf("%s needs uv, or a Python with venv and pip that can install it: %w", t.Job, err)
}
