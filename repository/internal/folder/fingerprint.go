package folder

import (
	"crypto/sha256"
	"fmt"
	"hash"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// clockTick is how far apart two writes may be and still get the same time stamp.
const clockTick = 20 * time.Millisecond

// A Fingerprint changes when a model's files do. The zero value is that of no folder.
type Fingerprint struct {
	shared   [sha256.Size]byte // Covers all but the version folders.
	versions map[int64][sha256.Size]byte
	bytes    map[int64]int64 // Of each version folder.
}

// TakeFingerprint waits until a later write could not go unnoticed.
func TakeFingerprint(dir string) Fingerprint {
	result := Fingerprint{versions: map[int64][sha256.Size]byte{}, bytes: map[int64]int64{}}
	w := walker{}
	shared := sha256.New()
	fmt.Fprintln(shared, dir)
	entries, _ := os.ReadDir(dir) // What cannot be read will fail the load, with the reason.
	for _, entry := range entries {
		if !isVersion(entry.Name()) {
			w.add(shared, filepath.Join(dir, entry.Name()), nil)
			continue
		}
		own, before := sha256.New(), w.bytes
		w.add(own, filepath.Join(dir, entry.Name()), nil)
		version, _ := strconv.ParseInt(entry.Name(), 10, 64)
		result.versions[version] = [sha256.Size]byte(own.Sum(nil))
		result.bytes[version] = w.bytes - before
	}
	result.shared = [sha256.Size]byte(shared.Sum(nil))
	if age := time.Since(w.newest); age >= 0 && age < clockTick {
		time.Sleep(clockTick - age)
	}
	return result
}

// With returns the fingerprint of the same files under another config.
func (f Fingerprint) With(config string) Fingerprint {
	f.shared = sha256.Sum256(append(f.shared[:], config...))
	return f
}

// Equal reports whether all files are the same.
func (f Fingerprint) Equal(other Fingerprint) bool {
	return f.shared == other.shared && maps.Equal(f.versions, other.versions)
}

// Keeps reports whether a version's files are the same as before.
func (f Fingerprint) Keeps(before Fingerprint, version int64) bool {
	return f.versions != nil && f.shared == before.shared && f.versions[version] == before.versions[version]
}

// Bytes returns the size of the files in the folders of those versions.
func (f Fingerprint) Bytes(versions ...int64) (sum int64) {
	for _, version := range versions {
		sum += f.bytes[version]
	}
	return sum
}

type walker struct {
	newest time.Time
	bytes  int64
}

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
		// cp -p, rsync, tar and image builds set the modification time, but not the inode or the change time.
		var stat unix.Stat_t
		_ = unix.Stat(path, &stat) // A file that has just gone gets another fingerprint next time.
		fmt.Fprintln(sum, path, info.Size(), info.ModTime().UnixNano(), stat.Ino, stat.Ctim.Nano())
		w.bytes += info.Size()
		if changed := time.Unix(stat.Ctim.Unix()); changed.After(w.newest) {
			w.newest = changed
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
