// Package ort loads ONNX Runtime and runs its sessions on the server's tensors.
package ort

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nerite-server/nerite/internal/addon"
	"github.com/nerite-server/nerite/internal/diagnostic"
)

// A Runtime describes a library of ONNX Runtime.
type Runtime struct{ Path, Version string }

// AtLeast reports whether the version is 1.minor or later.
func (r Runtime) AtLeast(minor int) bool {
	var has [2]int
	_, _ = fmt.Sscanf(r.Version, "%d.%d", &has[0], &has[1]) // What is no version counts as old.
	return slices.Compare(has[:], []int{1, minor}) >= 0
}

// A process can hold one ONNX Runtime, because the binding keeps it in globals.
var loaded struct {
	sync.Mutex // Guards the fields below, which never change once a runtime is loaded.
	Runtime
	// library is the one that was asked for by name, if any.
	library string
	// packages lists the folders in which Python's packages lie.
	packages func() []string
}

// Load makes ONNX Runtime available, and returns its version and path. Without a library it takes
// one that `nerite install` fetched, or else looks beside the executable, then in python's
// environment, and then asks the system's loader.
func Load(library, python string) (version, path string, err error) {
	loaded.Lock()
	defer loaded.Unlock()
	if loaded.Path == "" {
		packages := sync.OnceValue(func() []string { return packageFolders(python) })
		if path = library; path == "" {
			path = find(addon.Home(), packages)
		}
		r, err := load(path)
		if err != nil {
			return "", "", err
		}
		loaded.Runtime, loaded.library, loaded.packages = r, library, packages
	}
	if library != "" && library != loaded.library && library != loaded.Path {
		return "", "", fmt.Errorf("cannot load ONNX Runtime from %s: this process already uses %s", library, loaded.Path)
	}
	return loaded.Version, loaded.Path, nil
}

// Loaded returns the runtime, once Load has succeeded.
func Loaded() Runtime {
	loaded.Lock()
	defer loaded.Unlock()
	return loaded.Runtime
}

func load(library string) (Runtime, error) {
	// Microsoft's builds report their use over the network unless they are told not to.
	if err := os.Setenv("ORT_DISABLE_TELEMETRY", "1"); err != nil {
		return Runtime{}, err
	}
	fix := addon.CPU.Advice() + ", or give --onnxruntime-library the path of one"
	r, err := start(cmp.Or(library, libraryName()))
	switch {
	case err == nil:
		return r, nil
	case library == "":
		return r, diagnostic.WithFix(fix, "there is no %s beside the server and no onnxruntime package in its Python environment (%w)", libraryName(), err)
	}
	return r, diagnostic.WithFix(fix, "cannot load ONNX Runtime from %s: %w", library, err)
}

func libraryName() string {
	if runtime.GOOS == "darwin" {
		return "libonnxruntime.dylib"
	}
	return "libonnxruntime.so"
}

// find returns the library of the executable in home, or else that of Python's packages, or "".
func find(home string, packages func() []string) string {
	const packaged = "onnxruntime/capi/libonnxruntime.*"
	installed := []string{addon.CUDA.Folder(home), addon.CPU.Folder(home)}
	if found := cmp.Or(first(installed, packaged), first([]string{home}, libraryName())); found != "" {
		return found
	}
	return first(packages(), packaged)
}

// matches returns the files in the folders that fit the pattern. A folder's own name is no pattern.
func matches(folders []string, pattern string) (paths []string) {
	for _, folder := range folders {
		found, _ := fs.Glob(os.DirFS(folder), pattern) // The patterns are valid.
		for _, name := range found {
			paths = append(paths, filepath.Join(folder, name))
		}
	}
	return paths
}

func first(folders []string, pattern string) string { return cmp.Or(matches(folders, pattern)...) }

// packageFolders returns where python looks for packages, except for the working directory.
func packageFolders(python string) (folders []string) {
	if python == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	const script = `import sys; sys.stdout.buffer.write("\0".join(["", *filter(None, sys.path)]).encode(errors="surrogateescape"))`
	output, _ := exec.CommandContext(ctx, python, "-c", script).Output() // It prints nothing if it fails.
	return strings.Split(string(output), "\x00")[1:]
}

// tooNew matches what a runtime says of a model, or of an option, that came after it.
var tooNew = regexp.MustCompile(`max supported IR version|Current official support for domain|Unknown provider option`)

// withVersion adds to an error that a newer runtime may be what is needed.
func withVersion(err error) error {
	if !tooNew.MatchString(err.Error()) {
		return err
	}
	return fmt.Errorf("%w (this is ONNX Runtime %s, and that may need a newer one)", err, Loaded().Version)
}
