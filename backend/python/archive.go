package python

import (
	"archive/tar"
	"compress/bzip2"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"go.uber.org/zap"
)

// archives unpacks packed environments, each once for all the models that use it.
type archives struct {
	mu       sync.Mutex // Guards unpacked, and each archive's users.
	unpacked map[archiveID]*archive
}

type archiveID struct {
	path           string
	size, modified int64
}

type archive struct {
	id    archiveID
	users int

	// unpacking is a lock that a cancelled load can stop waiting for. It guards tempDir.
	unpacking chan struct{}
	tempDir   *tempDir
}

func (as *archives) acquire(ctx context.Context, path string, info fs.FileInfo, log *zap.Logger) (*archive, error) {
	id := archiveID{path, info.Size(), info.ModTime().UnixNano()}
	as.mu.Lock()
	a := as.unpacked[id]
	if a == nil {
		a = &archive{id: id, unpacking: make(chan struct{}, 1)}
		as.unpacked[id] = a
	}
	a.users++
	as.mu.Unlock()
	if err := a.prepare(ctx, log); err != nil {
		as.release(a)
		return nil, fmt.Errorf("unpacking %s, which should be a .tar, .tar.gz or .tar.bz2 of an environment: %w", path, err)
	}
	return a, nil
}

// release removes the unpacked files when their last user is done. The archive may be nil.
func (as *archives) release(a *archive) {
	if a == nil {
		return
	}
	as.mu.Lock()
	a.users--
	last := a.users == 0
	if last {
		delete(as.unpacked, a.id)
	}
	as.mu.Unlock()
	if last && a.tempDir != nil {
		a.tempDir.remove()
	}
}

func (a *archive) prepare(ctx context.Context, log *zap.Logger) error {
	select {
	case a.unpacking <- struct{}{}:
		defer func() { <-a.unpacking }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if a.tempDir != nil {
		return nil
	}
	s, err := newTempDir(log)
	if err != nil {
		return err
	}
	log.Info("unpacking a Python environment", zap.String("archive", a.id.path))
	if err := unpack(ctx, a.id.path, s.dir); err != nil {
		s.remove()
		return err
	}
	// conda-pack leaves a script that corrects the paths in the environment's files.
	if script := filepath.Join(s.dir, "bin", "conda-unpack"); lookPath(script) != "" {
		env := environment{interpreter: interpreterIn(s.dir), root: s.dir}
		output, err := env.command(ctx, script).CombinedOutput()
		if ctx.Err() != nil {
			s.remove()
			return context.Cause(ctx)
		}
		if err != nil {
			log.Warn("conda-unpack failed", zap.Error(err), zap.ByteString("output", output))
		}
	}
	a.tempDir = s
	return nil
}

func unpack(ctx context.Context, path, dir string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	var content io.Reader
	switch filepath.Ext(path) {
	case ".tar":
		content = file
	case ".bz2", ".tbz2":
		content = bzip2.NewReader(file)
	default:
		if content, err = gzip.NewReader(file); err != nil {
			return err
		}
	}
	root, err := os.OpenRoot(dir) // No entry can write outside it, by name or by link.
	if err != nil {
		return err
	}
	defer root.Close()
	for entries := tar.NewReader(content); ctx.Err() == nil; {
		entry, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = unpackEntry(root, entry, entries)
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

func unpackEntry(root *os.Root, entry *tar.Header, content io.Reader) error {
	name := filepath.Clean(entry.Name)
	if entry.Typeflag == tar.TypeDir {
		return root.MkdirAll(name, 0o755)
	}
	if err := root.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	_ = root.Remove(name) // A later entry replaces an earlier one.
	switch entry.Typeflag {
	case tar.TypeSymlink:
		return root.Symlink(entry.Linkname, name)
	case tar.TypeLink:
		return root.Link(entry.Linkname, name)
	case tar.TypeReg, tar.TypeGNUSparse:
		file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, entry.FileInfo().Mode().Perm()|0o600)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, content)
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
		return root.Chtimes(name, entry.ModTime, entry.ModTime) // Cached bytecode depends on it.
	}
	return nil
}
