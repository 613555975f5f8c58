package repository

import (
	"crypto/sha256"
	"fmt"
	"hash"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"
)

// clockTick is how far apart two writes may be and still get the same modification time.
const clockTick = 20 * time.Millisecond

// A fingerprint changes when a model's files do.
type fingerprint struct {
	shared   [sha256.Size]byte // All but the version folders.
	versions map[int64][sha256.Size]byte
}

// takeFingerprint waits until a later write could not go unnoticed.
func takeFingerprint(dir string) fingerprint {
	result := fingerprint{versions: map[int64][sha256.Size]byte{}}
	w := walker{}
	shared := sha256.New()
	fmt.Fprintln(shared, dir)
	entries, _ := os.ReadDir(dir) // What cannot be read will fail the load, with the reason.
	for _, entry := range entries {
		if !isVersion(entry.Name()) {
			w.add(shared, filepath.Join(dir, entry.Name()), nil)
			continue
		}
		own := sha256.New()
		w.add(own, filepath.Join(dir, entry.Name()), nil)
		version, _ := strconv.ParseInt(entry.Name(), 10, 64)
		result.versions[version] = [sha256.Size]byte(own.Sum(nil))
	}
	result.shared = [sha256.Size]byte(shared.Sum(nil))
	if age := time.Since(w.newest); age >= 0 && age < clockTick {
		time.Sleep(clockTick - age)
	}
	return result
}

// keeps reports whether a version's files are the same as before.
func (f fingerprint) keeps(before fingerprint, version int64) bool {
	return f.versions != nil && f.shared == before.shared && f.versions[version] == before.versions[version]
}

type walker struct{ newest time.Time }

func (w *walker) add(sum hash.Hash, path string, above []os.FileInfo) {
	name := filepath.Base(path)
	temporary := []string{".pyc", ".swp", ".swx", ".tmp", ".bak", ".orig", ".part", ".crdownload", ".log"}
	if isLitter(name) || slices.Contains(temporary, filepath.Ext(name)) {
		return
	}
	info, err := os.Stat(path)
	switch {
	case err != nil:
	case !info.IsDir():
		fmt.Fprintln(sum, path, info.Size(), info.ModTime().UnixNano(), info.Mode())
		if info.ModTime().After(w.newest) {
			w.newest = info.ModTime()
		}
	case !isEnvironment(path) && !slices.ContainsFunc(above, func(a os.FileInfo) bool { return os.SameFile(a, info) }):
		entries, _ := os.ReadDir(path)
		for _, entry := range entries {
			w.add(sum, filepath.Join(path, entry.Name()), append(above, info))
		}
	}
}

// isEnvironment recognises a Python environment, which has too many files to watch.
func isEnvironment(dir string) bool {
	return exists(filepath.Join(dir, "pyvenv.cfg")) || exists(filepath.Join(dir, "conda-meta"))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
