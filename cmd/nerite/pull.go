package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/backend/onnx"
	"github.com/nerite-server/nerite/backend/python"
	"github.com/nerite-server/nerite/internal/hub"
	"github.com/nerite-server/nerite/proto/inference"
)

func newPull() *cobra.Command {
	var request hub.Request
	command := &cobra.Command{
		Use: "pull ORG/NAME", Short: "Fetch a model from Hugging Face into a repository",
		Long: "Fetch a model from Hugging Face, with its tokenizer and settings, as the next version of a model.\n" +
			"Where the hub has no ONNX file, one is exported in an environment of its own and checked against the original.\n" +
			"A language model is built for onnxruntime-genai in the same way, so that it answers the chat routes.\n" +
			"Every file's checksum is verified, and a download that was cut short resumes.\n\n" +
			"HF_TOKEN, HF_ENDPOINT, HF_HOME, HF_HUB_OFFLINE and the hub's other variables are honoured.",
		Example: "  nerite pull sentence-transformers/all-MiniLM-L6-v2\n  nerite pull Xenova/all-MiniLM-L6-v2 --file=model_quantized.onnx --name=minilm",
		Args:    oneArgument("one ORG/NAME"), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, args []string) error {
			request.Model = args[0]
			if !command.Flags().Changed("precision") {
				request.Precision = "" // Only a precision that was asked for rules out other kinds of model.
			}
			result, err := pull(command.Context(), request)
			if err != nil {
				return err
			}
			return printPulled(command.OutOrStdout(), request, result)
		},
	}
	g := group{command.Flags(), ""}
	g.flags.SortFlags = false
	g.text(&request.Repository, "model-repository", "models", "the folder of models to put it in")
	g.text(&request.Name, "name", "", "the model's name there (default NAME)")
	g.text(&request.File, "file", "", "which ONNX file (default model.onnx, onnx/model.onnx or the only one)")
	g.text(&request.Revision, "revision", "main", "a branch, a tag or a commit")
	g.flags.BoolVar(&request.Export, "export", false, "export the model even if the hub has an ONNX file")
	g.choice(&request.Precision, "precision", "the precision of a language model's weights", "fp32", "int8", "int4")
	g.text(&request.ExportPython, "export-python", "", "a Python that has what an export needs (default one made in the user's cache)")
	return command
}

func pull(ctx context.Context, request hub.Request) (hub.Result, error) {
	client, err := hub.FromEnvironment()
	if err != nil {
		return hub.Result{}, err
	}
	if request.ExportPython != "" {
		if request.ExportPython, err = python.FindInterpreter(request.ExportPython); err != nil {
			return hub.Result{}, fmt.Errorf("--export-python: %w", err)
		}
	}
	request.Python, _ = new(settings).interpreter() // Only an export needs one, and it says so.
	bar := newProgressBar(os.Stderr)
	defer bar.end()
	client.Waiting = func(reason error, wait time.Duration) {
		bar.end()
		fmt.Fprintf(os.Stderr, "%s; trying again in %v\n", cell(reason.Error()), wait.Round(time.Second))
	}
	request.Progress, request.Say = bar.show, bar.say
	request.Inspect = func(versionDir string) (*inference.ModelConfig, error) {
		return inspect(ctx, versionDir, request.Python)
	}
	return client.Pull(ctx, request)
}

// inspect returns the config that the server would complete for the ONNX file in a folder.
func inspect(ctx context.Context, versionDir, interpreter string) (*inference.ModelConfig, error) {
	runtime, err := onnx.New(onnx.Options{Python: interpreter})
	if err != nil {
		return nil, err
	}
	config := &inference.ModelConfig{}
	model, err := runtime.Open(ctx, backend.Spec{Config: config, VersionDir: versionDir, Complete: true, Log: zap.NewNop()})
	if err != nil {
		return nil, err
	}
	return config, model.Close()
}

func printPulled(out io.Writer, request hub.Request, result hub.Result) error {
	state := map[bool]string{false: "now holds", true: "already holds"}[result.Unchanged]
	text := fmt.Sprintf("%s %s %s at commit %.12s. Serve it with:\n\n  nerite --model-repository=%s\n",
		cell(result.VersionDir), state, request.Model, cell(result.Commit), quote(request.Repository))
	if result.Route != "" {
		text += fmt.Sprintf("\nThen try:\n\n  curl %s -H 'Content-Type: application/json' -d %s\n", quote("localhost:8000"+result.Route), quote(result.Body))
	}
	_, err := io.WriteString(out, text)
	return err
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

// say writes a line about a step that has no bar.
func (b *progressBar) say(line string) {
	b.end()
	fmt.Fprintln(b.out, cell(line))
}

func (b *progressBar) end() {
	if b.open {
		fmt.Fprintln(b.out)
	}
	b.open = false
}
