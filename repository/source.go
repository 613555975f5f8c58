package repository

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/nerite-server/nerite/backend"
)

// A Source is a place that holds model folders. Its methods may be called concurrently.
type Source interface {
	// String is the source's address, for messages.
	String() string
	// List returns the names of the models.
	List(ctx context.Context) ([]string, error)
	// Fetch returns the absolute path of a listed model's folder, or of an up-to-date copy of it.
	Fetch(ctx context.Context, name string) (string, error)
}

// Folder is a Source on the local disk, by its absolute path.
type Folder string

func (f Folder) String() string { return string(f) }

// List leaves out the folders that hold nothing of a model.
func (f Folder) List(context.Context) ([]string, error) {
	names, err := subfolders(string(f))
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(filepath.Join(string(f), configFile)); err == nil && slices.ContainsFunc(names, isVersion) {
		return nil, fmt.Errorf("it is the folder of one model; name the folder above it, %s", filepath.Dir(string(f)))
	}
	var models []string
	for _, name := range names {
		if dir := filepath.Join(string(f), name); holdsModel(dir) {
			models = append(models, modelName(dir))
		}
	}
	return models, nil
}

// Fetch copies nothing.
func (f Folder) Fetch(_ context.Context, name string) (string, error) {
	if dir := filepath.Join(string(f), name); exists(dir) && modelName(dir) == name {
		return dir, nil
	}
	folders, err := subfolders(string(f))
	for _, folder := range folders {
		if dir := filepath.Join(string(f), folder); modelName(dir) == name {
			return dir, nil
		}
	}
	return "", cmp.Or(err, fmt.Errorf("%s has no model named %q", f, name))
}

// subfolders follows symbolic links, and skips what is hidden or left by tools.
func subfolders(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	var names []string
	for _, entry := range entries {
		if info, err := os.Stat(filepath.Join(dir, entry.Name())); err == nil && info.IsDir() && !isLitter(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

func holdsModel(dir string) bool {
	entries, err := os.ReadDir(dir)
	return err != nil || len(mlserverVersions(dir)) > 0 || slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		name := strings.ToLower(entry.Name())
		return isVersion(name) || strings.HasPrefix(name, configFile) ||
			slices.Contains([]string{"configs", "model.onnx", "model.py"}, name)
	})
}

// isLitter recognises what editors, interpreters, archivers and downloads leave behind.
func isLitter(name string) bool {
	return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "#") || strings.HasSuffix(name, "~") ||
		slices.Contains([]string{"__pycache__", "__MACOSX", "lost+found", "Thumbs.db", "desktop.ini", "4913"}, name)
}

func checkName(name string) error {
	if !filepath.IsLocal(name) || strings.ContainsAny(name, "/\\\x00") || isLitter(name) || !utf8.ValidString(name) {
		return backend.Errorf(backend.InvalidArgument, "%q is not a model name: expected the name of one visible folder", name)
	}
	return nil
}

// A listing gives the sources that hold each name.
type listing map[string][]Source

func (r *Repository) list(ctx context.Context) (listing, error) {
	found := listing{}
	for _, source := range r.options.Sources {
		names, err := source.List(ctx)
		if err != nil {
			return nil, fmt.Errorf("cannot read the model repository %v: %w", source, err)
		}
		for _, name := range names {
			if checkName(name) == nil {
				found[name] = append(found[name], source)
			}
		}
	}
	return found, nil
}

func (l listing) fetch(ctx context.Context, name string) (string, error) {
	switch sources := l[name]; len(sources) {
	case 0:
		return "", backend.Errorf(backend.NotFound, "no repository has a model folder named %q", name)
	case 1:
		return sources[0].Fetch(ctx, name)
	default:
		return "", fmt.Errorf("model appears in two or more repositories, %v; rename or remove one", sources)
	}
}
