package repository

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/repository/internal/folder"
)

// A Source is a place that holds model folders. Its methods may be called concurrently.
type Source interface {
	// String is the source's address, for messages.
	String() string
	// List returns the names of the models.
	List(ctx context.Context) ([]string, error)
	// Fetch returns the path of a listed model's folder, or of an up-to-date copy of it. It is called
	// at every poll, and any file that it writes makes the model reload.
	Fetch(ctx context.Context, name string) (string, error)
}

// Folder is a Source on the local disk.
type Folder string

func (f Folder) String() string { return string(f) }

// List leaves out the folders that hold nothing of a model.
func (f Folder) List(context.Context) ([]string, error) {
	if folder.HasConfigAndVersion(string(f)) {
		return nil, fmt.Errorf("it is the folder of one model; name the folder above it, %s", filepath.Dir(string(f)))
	}
	names, err := folder.Models(string(f))
	for i, dir := range names {
		names[i] = folder.ModelName(dir)
	}
	return names, err
}

// Fetch copies nothing.
func (f Folder) Fetch(_ context.Context, name string) (string, error) {
	return folder.Find(string(f), name)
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
			if folder.CheckName(name) == nil {
				found[name] = append(found[name], source)
			}
		}
	}
	return found, nil
}

func (l listing) fetch(ctx context.Context, name string) (string, error) {
	switch sources := l[name]; len(sources) {
	case 0:
		return "", errNoFolder(name)
	case 1:
		dir, err := sources[0].Fetch(ctx, name)
		if err != nil {
			return "", err
		}
		return filepath.Abs(dir)
	default:
		return "", fmt.Errorf("model appears in two or more repositories, %v; rename or remove one", sources)
	}
}

func errNoFolder(name string) error {
	return backend.Errorf(backend.NotFound, "no repository has a model folder named %q", name)
}

func (l listing) fingerprint(ctx context.Context, name string) (folder.Fingerprint, error) {
	dir, err := l.fetch(ctx, name)
	if err != nil {
		return folder.Fingerprint{}, err
	}
	return folder.TakeFingerprint(dir), nil
}

// sources returns the addresses of those that hold any model.
func (l listing) sources() map[string]bool {
	addresses := map[string]bool{}
	for _, sources := range l {
		for _, source := range sources {
			addresses[source.String()] = true
		}
	}
	return addresses
}
