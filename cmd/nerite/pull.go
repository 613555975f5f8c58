package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nerite-server/nerite/internal/hub"
)

func newPull() *cobra.Command {
	var request hub.Request
	command := &cobra.Command{
		Use: "pull ORG/NAME", Short: "Fetch an ONNX model from Hugging Face into a repository",
		Long: "Fetch an ONNX model from Hugging Face, with its weights and tokenizer, as the next version of a model.\n" +
			"Every file's checksum is verified, and a download that was cut short resumes.\n\n" +
			"HF_TOKEN, HF_ENDPOINT, HF_HOME, HF_HUB_OFFLINE and the hub's other variables are honoured.",
		Example: "  nerite pull Xenova/all-MiniLM-L6-v2\n  nerite pull Xenova/all-MiniLM-L6-v2 --file=model_quantized.onnx --name=minilm",
		Args:    oneArgument("one ORG/NAME"), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, args []string) error {
			client, err := hub.FromEnvironment()
			if err != nil {
				return err
			}
			bar := newProgressBar(os.Stderr)
			client.Waiting = func(reason error, wait time.Duration) {
				bar.end()
				fmt.Fprintf(os.Stderr, "%s; trying again in %v\n", cell(reason.Error()), wait.Round(time.Second))
			}
			request.Model, request.Progress = args[0], bar.show
			result, err := client.Pull(command.Context(), request)
			if bar.end(); err != nil {
				return err
			}
			state := map[bool]string{false: "now holds", true: "already holds"}[result.Unchanged]
			_, err = fmt.Fprintf(command.OutOrStdout(), "%s %s %s at commit %.12s. Serve it with:\n\n  nerite --model-repository=%s\n",
				cell(result.VersionDir), state, request.Model, cell(result.Commit), quote(request.Repository))
			return err
		},
	}
	g := group{command.Flags(), ""}
	g.flags.SortFlags = false
	g.text(&request.Repository, "model-repository", "models", "the folder of models to put it in")
	g.text(&request.Name, "name", "", "the model's name there (default NAME)")
	g.text(&request.File, "file", "", "which ONNX file (default model.onnx, onnx/model.onnx or the only one)")
	g.text(&request.Revision, "revision", "main", "a branch, a tag or a commit")
	return command
}

// A progressBar redraws one line on a terminal. Elsewhere it writes a line now and then.
type progressBar struct {
	out      io.Writer
	terminal bool
	drawn    time.Time
	open     bool // The line has not been ended.
}

func newProgressBar(out *os.File) *progressBar {
	if hub.Enabled("HF_HUB_DISABLE_PROGRESS_BARS") {
		return &progressBar{out: io.Discard}
	}
	info, err := out.Stat()
	return &progressBar{out: out, terminal: err == nil && info.Mode()&os.ModeCharDevice != 0, drawn: time.Now()}
}

func (b *progressBar) show(file string, have, size int64) {
	pause := 10 * time.Second
	if b.terminal {
		pause = 100 * time.Millisecond
	}
	if have < size && time.Since(b.drawn) < pause {
		return
	}
	if b.open {
		fmt.Fprint(b.out, "\r")
	}
	const width = 20
	share := float64(have) / float64(size)
	fmt.Fprintf(b.out, "%-32.32s [%-*s] %3.0f%% of %6.1f MB", cell(file), width, strings.Repeat("#", int(share*width)), share*100, float64(size)/1e6)
	if b.drawn, b.open = time.Now(), true; have == size || !b.terminal {
		b.end()
	}
}

func (b *progressBar) end() {
	if b.open {
		fmt.Fprintln(b.out)
	}
	b.open = false
}
