// Package pytool runs Python programs that prepare models. Their libraries, which serving does not
// need, go into an environment in the user's cache when they are first needed.
package pytool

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

// A Tool is an environment, and the words in which messages speak of it.
type Tool struct {
	// Name is that of its folder in the cache.
	Name string
	// Requirements and Excludes are the texts of two requirements files.
	Requirements, Excludes string
	// Job is what needs the environment, such as "an export", and Contents names its large packages.
	Job, Contents string
	// Flag is the one that sets Options.Prepared.
	Flag string
}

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

// Run runs a script, and passes the lines of its standard output to options.Say.
func (t Tool) Run(ctx context.Context, options Options, script string, args ...string) (err error) {
	interpreter := options.Prepared
	if interpreter == "" {
		if interpreter, err = t.prepare(ctx, options); err != nil {
			return err
		}
	}
	// Isolated mode ignores PYTHONPATH and the user's packages, which could shadow the pinned ones.
	cmd := command(ctx, interpreter, append([]string{"-I", "-u", "-X", "utf8", script}, args...)...)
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
