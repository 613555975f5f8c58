package folder

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/nerite-server/nerite/backend"
)

// Models returns the folders of a repository that hold something of a model.
func Models(repository string) (dirs []string, err error) {
	names, err := subfolders(repository)
	for _, name := range names {
		if dir := filepath.Join(repository, name); holdsModel(dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs, err
}

// Find returns the folder of a repository that is served under this name.
func Find(repository, name string) (string, error) {
	if dir := filepath.Join(repository, name); exists(dir) && ModelName(dir) == name {
		return dir, nil
	}
	folders, err := subfolders(repository)
	for _, folder := range folders {
		if dir := filepath.Join(repository, folder); ModelName(dir) == name {
			return dir, nil
		}
	}
	return "", cmp.Or(err, fmt.Errorf("%s has no model named %q", repository, name))
}

// HasConfigAndVersion reports whether a folder is beyond doubt that of one model.
func HasConfigAndVersion(dir string) bool {
	names, _ := subfolders(dir) // Whoever reads the folder reports that it cannot be read.
	return exists(filepath.Join(dir, ConfigFile)) && slices.ContainsFunc(names, isVersion)
}

// IsModel tells the folder of one model from a repository.
func IsModel(dir string) bool {
	folders, _ := subfolders(dir) // Whoever reads the folder reports that it cannot be read.
	var hasVersion, hasModel bool
	for _, name := range folders {
		if inner := filepath.Join(dir, name); isVersion(name) && !exists(filepath.Join(inner, ConfigFile)) {
			hasVersion = true
		} else {
			hasModel = hasModel || holdsModel(inner)
		}
	}
	settings := mlserverVersions(dir)
	oneName := len(settings) > 1 && !slices.ContainsFunc(settings, func(v mlserverVersion) bool { return v.name == "" || v.name != settings[0].name })
	return oneName || hasVersion && exists(filepath.Join(dir, ConfigFile)) || !hasModel && holdsModel(dir)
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
		return isVersion(name) || strings.HasPrefix(name, ConfigFile) ||
			slices.Contains([]string{"configs", "model.onnx", "model.py"}, name)
	})
}

// isLitter recognises what editors, interpreters, archivers and downloads leave behind.
func isLitter(name string) bool {
	return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "#") || strings.HasSuffix(name, "~") ||
		slices.Contains([]string{"__pycache__", "__MACOSX", "lost+found", "Thumbs.db", "desktop.ini", "4913"}, name)
}

// CheckName refuses a name that no model can have.
func CheckName(name string) error {
	var phrase string
	switch bare := strings.TrimSpace(name); {
	case bare == "":
		phrase = "Model name cannot be empty. Please enter a valid name to deploy. "
	case bare == ".." || strings.ContainsAny(name, "/\\"):
		phrase = "model name must not contain path traversal characters: "
	case filepath.IsLocal(name) && !strings.ContainsRune(name, 0) && !isLitter(name) && utf8.ValidString(name):
		return nil
	}
	return backend.Errorf(backend.InvalidArgument, "%s%q is not a model name: expected the name of one visible folder", phrase, name)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
