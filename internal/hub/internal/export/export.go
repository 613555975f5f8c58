// Package export converts a model's original weights by running Python in an environment of its
// own, which it makes in the user's cache when it is first needed.
package export

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Options say how Python is found and who is told of the progress.
type Options struct {
	// Python is the interpreter from which the environment is made. It may be empty if uv is installed.
	Python string
	// Prepared is an interpreter that has the requirements already. If it is set, nothing is installed.
	Prepared string
	// Say is given a line of progress at a time.
	Say func(line string)
}

// quiet keeps the libraries off the network, and switches off their telemetry.
var quiet = []string{
	"HF_HUB_OFFLINE=1", "HF_HUB_DISABLE_TELEMETRY=1", "HF_HUB_DISABLE_PROGRESS_BARS=1", "DO_NOT_TRACK=1",
	"ORT_DISABLE_TELEMETRY=1", "CUDA_VISIBLE_DEVICES=", "TOKENIZERS_PARALLELISM=false",
}

// Run exports the model in the source folder into the target folder, which it empties first.
func (k *Kind) Run(ctx context.Context, source, target string, options Options) (err error) {
	interpreter := options.Prepared
	if interpreter == "" {
		if interpreter, err = prepare(ctx, k.Requirements, options); err != nil {
			return err
		}
	}
	script := filepath.Join(filepath.Dir(target), "export.py")
	if err := errors.Join(os.RemoveAll(target), os.MkdirAll(target, 0o777), os.WriteFile(script, []byte(k.Script), 0o666)); err != nil {
		return err
	}
	// Isolated mode ignores PYTHONPATH and the user's packages, which could shadow the pinned ones.
	cmd := command(ctx, interpreter, "-I", "-u", "-X", "utf8", script, source, target)
	if k.Precision != "" {
		cmd.Args = append(cmd.Args, k.Precision)
	}
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "HF_TOKEN=") || strings.HasPrefix(variable, "HUGGING_FACE_HUB_TOKEN=")
	}), quiet...)
	return run(cmd, options.Say, false)
}

func command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.WaitDelay = 2 * time.Second // A child of the program may hold its output open.
	return cmd
}

// run passes on the lines of a program's standard output, or of its standard error if that is where
// it reports progress. When the program fails, the error holds the end of its standard error.
func run(cmd *exec.Cmd, say func(string), progressOnStderr bool) error {
	var stderr bytes.Buffer
	reader, writer := io.Pipe()
	if cmd.Stdout, cmd.Stderr = writer, &stderr; progressOnStderr {
		cmd.Stdout, cmd.Stderr = nil, io.MultiWriter(writer, &stderr)
	}
	done := make(chan error, 1)
	go func() { done <- errors.Join(cmd.Run(), writer.Close()) }()
	for lines := bufio.NewScanner(reader); lines.Scan(); {
		say(lines.Text())
	}
	_, _ = io.Copy(io.Discard, reader) // A line too long to show must not block the program.
	if err := <-done; err != nil {
		const shown = 12
		lines := strings.Split(strings.TrimSpace(stderr.String()), "\n")
		return fmt.Errorf("%s ended with %w:\n%s", filepath.Base(cmd.Path), err, strings.Join(lines[max(0, len(lines)-shown):], "\n"))
	}
	return nil
}
