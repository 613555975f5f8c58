package repository

import (
	"context"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/repository/internal/folder"
)

// files is the folder that a model is loaded from.
type files struct {
	dir        string
	print      folder.Fingerprint
	overridden bool
	// temporary is set if the folder was written for an override. Its last holder removes it.
	temporary string
	holders   atomic.Int32
}

// files returns the model's folder with one holder, or nil.
func (p *pass) files(ctx context.Context, name string, override backend.Override) (*files, error) {
	f := &files{overridden: override.Config != ""}
	f.holders.Store(1)
	var err error
	if len(override.Files) > 0 {
		err = f.write(name, override)
	} else {
		f.dir, err = p.found.fetch(ctx, name)
	}
	if err != nil {
		f.release()
		return nil, err
	}
	f.print = folder.TakeFingerprint(f.dir)
	if f.overridden {
		f.print = f.print.With(override.Config)
	}
	return f, nil
}

func (f *files) write(name string, override backend.Override) (err error) {
	if override.Config == "" {
		return backend.Errorf(backend.InvalidArgument, `files were sent without a "config" parameter; send both`)
	}
	if f.temporary, err = os.MkdirTemp("", "nerite-model-"); err != nil {
		return err
	}
	f.dir = filepath.Join(f.temporary, name)
	for path, content := range override.Files {
		if !filepath.IsLocal(path) {
			return backend.Errorf(backend.InvalidArgument, "the file %q leaves the model's folder; expected a path such as 1/model.onnx", path)
		}
		target := filepath.Join(f.dir, path)
		if err = os.MkdirAll(filepath.Dir(target), 0o700); err == nil {
			err = os.WriteFile(target, content, 0o600)
		}
		if err != nil {
			return backend.Errorf(backend.InvalidArgument, "cannot store the file %q: %w", path, err)
		}
	}
	return nil
}

func (f *files) release() {
	if f != nil && f.holders.Add(-1) == 0 && f.temporary != "" {
		_ = os.RemoveAll(f.temporary) // Nothing depends on it any more.
	}
}
