package s3

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A cache is a folder that several servers may share. For each model it has the copy in models/,
// the copy's manifest in records/, and downloads in work/. The record is also the lock, and its
// time says when the copy was last wanted.
type cache string

func (c cache) path(part, name string) string { return filepath.Join(string(c), part, name) }

// A mirror is the locked copy of one model.
type mirror struct {
	dir, work string
	record    *os.File
	have      manifest
	staged    map[string]string // From a path in dir to its download.
}

func (c cache) lock(ctx context.Context, name string) (*mirror, error) {
	m, err := c.tryLock(name)
	for ; errors.Is(err, syscall.EWOULDBLOCK); m, err = c.tryLock(name) {
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	if err == nil {
		_ = json.NewDecoder(m.record).Decode(&m.have) // Without a record, everything is fetched.
		if err = errors.Join(os.MkdirAll(m.dir, 0o700), os.MkdirAll(m.work, 0o700), os.Chtimes(m.record.Name(), time.Time{}, time.Now())); err == nil {
			return m, nil
		}
		m.unlock()
	}
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) || errors.Is(err, syscall.ENOTDIR) {
		err = fmt.Errorf("%w; name a writable folder with --repository-cache", err)
	}
	return nil, err
}

func (c cache) tryLock(name string) (*mirror, error) {
	if err := os.MkdirAll(c.path("records", ""), 0o700); err != nil {
		return nil, err
	}
	record, err := os.OpenFile(c.path("records", name), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(record.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		record.Close()
		return nil, err
	}
	return &mirror{dir: c.path("models", name), work: c.path("work", name), record: record}, nil
}

func (m *mirror) unlock() {
	_ = os.Remove(m.work) // It stays if it has downloads to resume.
	m.record.Close()
}

// prune removes the copies of models that a listing lacks, unless they were fetched since it began.
// It is only tidiness, so failures are left for the next time.
func (c cache) prune(listed []string, began time.Time) {
	entries, _ := os.ReadDir(c.path("models", ""))
	for _, entry := range entries {
		if _, found := slices.BinarySearch(listed, entry.Name()); found {
			continue
		}
		if m, err := c.tryLock(entry.Name()); err == nil {
			if info, err := m.record.Stat(); err == nil && info.ModTime().Before(began) && m.record.Truncate(0) == nil {
				_ = errors.Join(os.RemoveAll(m.dir), os.RemoveAll(m.work))
			}
			m.unlock()
		}
	}
}

// stage returns the files that the copy lacks, each with the place to download it to. The place is
// named for the path and the ETag, so a download resumes only if the object is still the same. Any
// other downloads are removed.
func (m *mirror) stage(want manifest) map[string]string {
	m.staged = map[string]string{}
	wanted := map[string]bool{}
	for path, tag := range want {
		if _, err := os.Stat(filepath.Join(m.dir, path)); !strings.HasSuffix(path, "/") && (err != nil || m.have[path] != tag) {
			name := fmt.Sprintf("%x", sha256.Sum256([]byte(path+"\x00"+tag)))
			m.staged[path], wanted[name] = filepath.Join(m.work, name), true
		}
	}
	entries, _ := os.ReadDir(m.work) // It is only tidiness.
	for _, entry := range entries {
		if !wanted[entry.Name()] {
			_ = os.RemoveAll(filepath.Join(m.work, entry.Name()))
		}
	}
	return m.staged
}

// install removes what is no longer wanted, and moves the staged files in.
func (m *mirror) install(want manifest) error {
	if len(m.staged) == 0 && maps.Equal(m.have, want) {
		return nil
	}
	// An empty record makes the next fetch whole, should this one stop halfway.
	if err := cmp.Or(m.record.Truncate(0), m.sweep(want)); err != nil {
		return err
	}
	for path := range want {
		err := os.MkdirAll(filepath.Join(m.dir, filepath.Dir(path)), 0o700)
		if file, ok := m.staged[path]; ok && err == nil {
			err = os.Rename(file, filepath.Join(m.dir, path))
		}
		if err != nil {
			return err
		}
	}
	return json.NewEncoder(io.NewOffsetWriter(m.record, 0)).Encode(want)
}

func (m *mirror) sweep(want manifest) error {
	keep := map[string]bool{".": true}
	for path := range want {
		for path = filepath.Clean(path); !keep[path]; path = filepath.Dir(path) {
			keep[path] = true
		}
	}
	return fs.WalkDir(os.DirFS(m.dir), ".", func(path string, entry fs.DirEntry, err error) error {
		_, wantedAsFile := want[path]
		if err != nil || keep[path] && entry.IsDir() != wantedAsFile {
			return err
		}
		if err := os.RemoveAll(filepath.Join(m.dir, path)); err != nil || !entry.IsDir() {
			return err
		}
		return fs.SkipDir
	})
}
