package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/repository"
)

func isONNX(path string) bool {
	return slices.Contains([]string{".onnx", ".ort"}, strings.ToLower(filepath.Ext(path)))
}

// withoutServe reads `nerite serve PATH...`, whose default is the folder that pull writes to. The
// word is no subcommand, so that a repository named serve can be given by its name like any other.
func withoutServe(paths []string, named bool) ([]string, error) {
	const word, pulled = "serve", "models"
	if len(paths) == 0 || paths[0] != word {
		return paths, nil
	}
	if info, err := os.Stat(word); err == nil && info.IsDir() {
		return paths, nil
	}
	if named || len(paths) > 1 {
		return paths[1:], nil
	}
	if _, err := os.Stat(pulled); err != nil {
		return nil, errors.New("there is no folder named models here; make one with `nerite pull ORG/NAME`, or run `nerite serve PATH`")
	}
	return []string{pulled}, nil
}

// checkPaths refuses an argument that cannot be served, such as a misspelt command.
func checkPaths(root *cobra.Command, paths []string) error {
	for _, path := range paths {
		info, err := os.Stat(path)
		switch near := root.SuggestionsFor(path); {
		case strings.Contains(path, "://"):
		case errors.Is(err, fs.ErrNotExist) && len(near) > 0:
			return fmt.Errorf("%q is no command, folder or file; did you mean `nerite %s`?", path, near[0])
		case errors.Is(err, fs.ErrNotExist):
			return fmt.Errorf("%q is no command, folder or file; see `nerite --help`", path)
		case err != nil:
			return err
		case !info.IsDir() && !isONNX(path):
			return fmt.Errorf("%s cannot be served; expected a repository, a model's folder, or a file that ends in .onnx or .ort", path)
		}
	}
	return nil
}

// loose is a temporary repository of links to the models that were named one by one.
type loose struct {
	dir string
	// files has the path of each model that is a lone ONNX file.
	files map[string]string
}

// gather returns the repositories that hold what the paths name. The caller must call remove.
func (l *loose) gather(paths []string) (repositories []string, err error) {
	l.files = map[string]string{}
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil || info.IsDir() && !repository.IsModel(path) {
			repositories = append(repositories, path)
			continue
		}
		if l.dir == "" {
			if l.dir, err = os.MkdirTemp("", "nerite-models-"); err != nil {
				return nil, err
			}
			repositories = append(repositories, l.dir)
		}
		if err := l.link(path, info.IsDir()); err != nil {
			return nil, err
		}
	}
	return repositories, nil
}

func (l *loose) link(path string, isFolder bool) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	name := filepath.Base(path)
	if !isFolder {
		name = strings.TrimSuffix(name, filepath.Ext(name))
	}
	if name == "" || name[0] == '.' {
		return fmt.Errorf("%s is hidden, and so gives its model no name; rename it", path)
	}
	link := filepath.Join(l.dir, name)
	if _, err := os.Lstat(link); err == nil {
		return fmt.Errorf("%s would be the second model named %q; rename it", path, name)
	}
	if !isFolder {
		l.files[name], link = path, filepath.Join(link, "1", "model.onnx")
	}
	return errors.Join(os.MkdirAll(filepath.Dir(link), 0o700), os.Symlink(path, link))
}

func (l *loose) remove() { _ = os.RemoveAll(l.dir) } // It holds nothing but links.

// adapt has the ONNX backend open a lone file where it really is, beside its external weights.
func (l *loose) adapt(backends []backend.Backend) []backend.Backend {
	for i, b := range backends {
		if b.Info().Name == "onnxruntime" && len(l.files) > 0 {
			backends[i] = looseONNX{b, l}
		}
	}
	return backends
}

type looseONNX struct {
	backend.Backend
	*loose
}

func (b looseONNX) Open(ctx context.Context, spec backend.Spec) (backend.Model, error) {
	if path := b.files[filepath.Base(spec.Dir)]; path != "" && filepath.Dir(spec.Dir) == b.dir {
		spec.VersionDir, spec.Config.DefaultModelFilename = filepath.Dir(path), filepath.Base(path)
	}
	return b.Backend.Open(ctx, spec)
}

// asPath lets `nerite bench --http-port=9000` serve a folder that has the name of a command. Each of
// these commands needs an argument, so a line that has only the server's flags cannot mean it.
func asPath(root *cobra.Command, args []string) []string {
	if _, err := os.Stat(args[0]); err != nil || !slices.Contains([]string{"bench", "install", "optimize"}, args[0]) {
		return args
	}
	for _, word := range asTritonReads(root.Flags(), args[1:]) {
		name, _, _ := strings.Cut(word, "=")
		if !strings.HasPrefix(name, "--") || root.Flags().Lookup(name[2:]) == nil {
			return args
		}
	}
	return append([]string{"./" + args[0]}, args[1:]...)
}
