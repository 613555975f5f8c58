package python

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nerite-server/nerite/backend"
)

const (
	backendScript = "model.py"
	// shippedFolder holds the built-in Python-based backends, inside the worker's own folder.
	shippedFolder = "shipped_backends"
)

// A pythonBased is a backend in Triton's sense of "Python-based": one model.py runs every model
// that names the backend, in workers like those of any Python model.
type pythonBased struct {
	python *pythonBackend
	name   string
	// script is the path of model.py. For a shipped backend it is relative to the worker's folder.
	script   string
	manifest manifest
	// broken is why the manifest could not be read. It fails this backend's models and no others.
	broken   error
	settings map[string]string
}

// NewAll returns the Python backend, followed by the Python-based backends: the shipped ones, and
// those in Options.BackendDirectory, which replace a shipped one of the same name.
func NewAll(options Options) ([]backend.Backend, error) {
	b, err := newBackend(options)
	if err != nil {
		return nil, err
	}
	based := map[string]*pythonBased{}
	shipped, _ := fs.Sub(sources, path.Join("worker", shippedFolder))
	if err := b.findBackends(based, shipped, shippedFolder); err != nil {
		return nil, err
	}
	if options.BackendDirectory != "" {
		dir, err := filepath.Abs(options.BackendDirectory)
		if err == nil {
			err = b.findBackends(based, os.DirFS(dir), dir)
		}
		if err != nil {
			return nil, fmt.Errorf("--backend-directory=%s cannot be read: %w", options.BackendDirectory, err)
		}
	}
	b.distributeSettings(based)
	all := []backend.Backend{b}
	for _, name := range slices.Sorted(maps.Keys(based)) {
		all = append(all, based[name])
	}
	return all, nil
}

// findBackends adds each folder that has a model.py.
func (b *pythonBackend) findBackends(found map[string]*pythonBased, root fs.FS, dir string) error {
	entries, err := fs.ReadDir(root, ".")
	for _, entry := range entries {
		name := entry.Name()
		has := func(file string) bool {
			_, err := fs.Stat(root, path.Join(name, file))
			return err == nil
		}
		// Triton keeps a model.py beside its C++ library for PyTorch, and prefers the library.
		if !has(backendScript) || has("libtriton_"+name+".so") {
			continue
		}
		each := &pythonBased{python: b, name: name, script: filepath.Join(dir, name, backendScript), settings: map[string]string{}}
		each.manifest, each.broken = readManifest(filepath.Join(dir, name, manifestFile))
		found[name] = each
	}
	return err
}

// distributeSettings gives each backend the settings that its manifest lists.
func (b *pythonBackend) distributeSettings(based map[string]*pythonBased) {
	for _, scope := range slices.Sorted(maps.Keys(b.options.BackendSettings)) { // Those for all backends come first.
		for key, value := range b.options.BackendSettings[scope] {
			taken := false
			for name, each := range based {
				if cmp.Or(scope, name) == name && slices.Contains(each.manifest.Settings, key) {
					each.settings[key], taken = value, true
				}
			}
			if !taken && scope != "" {
				b.options.Log.Warn(fmt.Sprintf("--backend-config=%s,%s=%s has no effect: no backend of that name takes this setting", scope, key, value))
			}
		}
	}
}

func (b *pythonBased) Info() backend.Info { return b.Details().Formats[0] }

func (b *pythonBased) Details() backend.Details {
	details := backend.Details{Merges: b.manifest.Merge, Runtime: backendScript}
	for _, format := range b.manifest.Formats {
		details.Formats = append(details.Formats, backend.Info{Name: b.name, Platform: format.Platform, ModelFile: format.File})
	}
	if details.Formats == nil {
		details.Formats = []backend.Info{{Name: b.name}}
	}
	return details
}

func (b *pythonBased) Open(ctx context.Context, spec backend.Spec) (backend.Model, error) {
	return b.python.open(ctx, spec, b)
}

// check returns what is wrong with a model, as far as the manifest can tell.
func (b *pythonBased) check(spec backend.Spec) []error {
	if b.broken != nil {
		return []error{b.broken}
	}
	errs := b.manifest.check(b.name, spec)
	if b.manifest.Merge && backend.TraitsOf(spec.Config).Decoupled {
		errs = append(errs, &backend.ConfigError{Field: "model_transaction_policy",
			Message: fmt.Sprintf("the %s backend gives one response for each request; remove it", b.name)})
	}
	if len(b.manifest.Formats) == 0 {
		return errs
	}
	err := checkModelFile(filepath.Join(spec.VersionDir, spec.Config.GetDefaultModelFilename()))
	if errors.Is(err, fs.ErrNotExist) {
		var files []string
		for _, format := range b.manifest.Formats {
			if !slices.Contains(files, format.File) {
				files = append(files, format.File)
			}
		}
		err = fmt.Errorf("the model's file is missing: %w; the %s backend looks for %s, or for the name in default_model_filename",
			err, b.name, strings.Join(files, ", "))
	}
	return append(errs, err)
}

// checkModelFile finds what a copy or a clone that went wrong leaves in place of a model.
func checkModelFile(path string) error {
	const pointer, longestPointer = "version https://git-lfs", 1024
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || info.Size() > longestPointer {
		return err
	}
	data, err := os.ReadFile(path)
	switch {
	case err != nil:
		return err
	case len(data) == 0:
		return fmt.Errorf("%s is empty; expected the model", path)
	case strings.HasPrefix(string(data), pointer):
		return fmt.Errorf("%s is a Git LFS pointer; fetch the model with `git lfs pull`", path)
	}
	return nil
}

// isCPUOnly, merges and requireTensors may be called on nil, which stands for a plain Python model.
func (b *pythonBased) isCPUOnly() bool { return b != nil && b.manifest.CPUOnly }

func (b *pythonBased) merges() bool { return b != nil && b.manifest.Merge }

// requireTensors refuses a config that gives a merging backend nothing to merge and split by.
func (b *pythonBased) requireTensors(spec backend.Spec) error {
	if !b.merges() || len(spec.Config.GetInput()) > 0 && len(spec.Config.GetOutput()) > 0 {
		return nil
	}
	return &backend.ConfigError{Field: "input", Message: fmt.Sprintf(
		"the %s backend needs a config that lists the inputs and outputs, each with its name, data_type and dims", b.name)}
}

// loadArgument is what the worker's adapter for backends is told before it imports the script.
func (b *pythonBased) loadArgument(spec backend.Spec) any {
	return map[string]any{"model_dir": spec.VersionDir, "settings": b.settings, "require_gpu": b.python.options.RequireGPU}
}
