package repository

import (
	"context"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/repository/internal/folder"
)

// files is a model's folder as it was read for one load.
type files struct {
	*folder.Contents
	fingerprint folder.Fingerprint
	stepNames   []string
	overridden  bool
	// step is set for a Step, whose config the server wrote and so always completes.
	step bool
	// temporary is set if the folder was written for an override. Its last holder removes it.
	temporary string
	holders   atomic.Int32
}

// readFiles returns the model's folder with one holder, or nil.
func (r *Repository) readFiles(ctx context.Context, found listing, name string, override backend.Override) (*files, error) {
	f := (&files{overridden: override.Config != ""}).hold()
	var dir string
	var err error
	if len(override.Files) > 0 {
		dir, err = f.write(name, override.Files)
	} else {
		dir, err = found.fetch(ctx, name)
	}
	if err != nil {
		f.release()
		return nil, err
	}
	// The fingerprint comes first, so that a write during the load is noticed after it.
	if f.fingerprint = folder.TakeFingerprint(dir); f.overridden {
		f.fingerprint = f.fingerprint.With(override.Config)
	}
	f.Contents = folder.Read(name, dir, override.Config, r.options.rules())
	f.stepNames = f.Steps()
	return f, nil
}

func checkOverride(override backend.Override) error {
	for path := range override.Files {
		if override.Config == "" {
			return backend.Errorf(backend.InvalidArgument, `files were sent without a "config" parameter; send both`)
		}
		if !filepath.IsLocal(path) {
			return backend.Errorf(backend.InvalidArgument, "the file %q leaves the model's folder; expected a path such as 1/model.onnx", path)
		}
	}
	return nil
}

func (f *files) write(name string, contents map[string][]byte) (dir string, err error) {
	if f.temporary, err = os.MkdirTemp("", "nerite-model-"); err != nil {
		return "", err
	}
	dir = filepath.Join(f.temporary, name)
	for path, content := range contents {
		target := filepath.Join(dir, path)
		if err = os.MkdirAll(filepath.Dir(target), 0o700); err == nil {
			err = os.WriteFile(target, content, 0o600)
		}
		if err != nil {
			return "", backend.Errorf(backend.InvalidArgument, "cannot store the file %q: %w", path, err)
		}
	}
	return dir, nil
}

// steps returns those of an ensemble. The files may be nil.
func (f *files) steps() []string {
	if f == nil {
		return nil
	}
	return f.stepNames
}

// keeps reports whether a version that was loaded from the older files is what these ask for.
func (f *files) keeps(older *files, version int64) bool {
	if f.IsMLServer() { // Its folders need not be named by number.
		return f.fingerprint.Equal(older.fingerprint)
	}
	return f.fingerprint.Keeps(older.fingerprint, version)
}

func (f *files) hold() *files {
	f.holders.Add(1)
	return f
}

func (f *files) release() {
	if f != nil && f.holders.Add(-1) == 0 && f.temporary != "" {
		_ = os.RemoveAll(f.temporary) // Nothing depends on it any more.
	}
}
