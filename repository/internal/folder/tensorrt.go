package folder

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/diagnostic"
	"github.com/nerite-server/nerite/repository/internal/config"
)

const planFile = "model.plan"

// replacePlan turns the config of a TensorRT plan into one for the ONNX file beside the plan. It
// returns the backend for that, or nil if the model is no plan or a served version lacks the file.
func (c *Contents) replacePlan(backends []backend.Backend, field, wanted string) backend.Backend {
	onnx, served := findBackend(backends, "backend", "onnxruntime"), config.Versions(c.Config.GetVersionPolicy(), c.Versions)
	if wanted != "tensorrt" && wanted != "tensorrt_plan" || onnx == nil || len(served) == 0 {
		return nil
	}
	plan := cmp.Or(c.Config.DefaultModelFilename, planFile)
	file := onnxBeside(c.Dirs[served[0]], plan)
	if file == "" || slices.ContainsFunc(served, func(v int64) bool { return !exists(filepath.Join(c.Dirs[v], file)) }) {
		return nil
	}
	c.Report(diagnostic.Warning, field, "Nerite cannot run a TensorRT plan, so ONNX Runtime serves %s in place of %s; "+
		"it may be slower on a GPU, and its answers differ slightly if the plan has a lower precision", file, plan)
	cfg := c.Config
	cfg.Platform, cfg.DefaultModelFilename, cfg.CcModelFilenames = "", file, nil
	return onnx
}

// onnxBeside returns the ONNX file that has the plan's name, or else the usual name, or else the
// only one in the folder. It returns "" if that leaves none or several.
func onnxBeside(dir, plan string) string {
	for _, name := range []string{strings.TrimSuffix(plan, filepath.Ext(plan)) + ".onnx", "model.onnx"} {
		if exists(filepath.Join(dir, name)) {
			return name
		}
	}
	entries, _ := os.ReadDir(dir) // A folder that cannot be read has no file to offer.
	entries = slices.DeleteFunc(entries, func(entry os.DirEntry) bool {
		return !strings.EqualFold(filepath.Ext(entry.Name()), ".onnx") || strings.HasPrefix(entry.Name(), ".")
	})
	if len(entries) != 1 {
		return ""
	}
	return entries[0].Name()
}
