// Package export converts a model's original weights into files that the server runs.
package export

import (
	"context"
	_ "embed"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/nerite-server/nerite/internal/pytool"
)

//go:embed requirements.txt
var requirements string

// unneeded are packages that PyTorch's wheels ask for, but load only to run on a GPU.
const unneeded = "triton\ncuda-bindings\nnvidia-cusolver\nnvidia-nvtx\n"

// Run exports the model in the source folder into the target folder, which it empties first.
func (k *Kind) Run(ctx context.Context, source, target string, options pytool.Options) error {
	script := filepath.Join(filepath.Dir(target), "export.py")
	if err := errors.Join(os.RemoveAll(target), os.MkdirAll(target, 0o777), os.WriteFile(script, []byte(k.Script), 0o666)); err != nil {
		return err
	}
	args := []string{source, target}
	if k.Precision != "" {
		args = append(args, k.Precision)
	}
	tool := pytool.Tool{
		Name: "export", Requirements: requirements + strings.Join(k.Requirements, "\n"), Excludes: unneeded,
		Job: "an export", Contents: "PyTorch and transformers", Flag: "--export-python",
	}
	return tool.Run(ctx, options, script, args...)
}
