// Package s3 is a model repository in an S3 bucket, served from a copy on the local disk.
package s3

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"golang.org/x/sync/errgroup"
)

// A Source is a repository.Source.
type Source struct {
	address string
	where   location
	client  *minio.Client
	cache   cache
	// patience is how long the store may be silent, within a listing or a download.
	patience time.Duration
}

// Open contacts nobody yet. Copies are kept under cacheDir, or else in the user's cache folder.
func Open(address, cacheDir string) (*Source, error) {
	where, err := parse(address, cmp.Or(os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL")))
	if err != nil {
		return nil, err
	}
	if cacheDir = cmp.Or(cacheDir, os.Getenv("TRITON_AWS_MOUNT_DIRECTORY")); cacheDir == "" {
		if cacheDir, err = os.UserCacheDir(); err != nil {
			return nil, fmt.Errorf("%w; name a folder for the local copy with --repository-cache", err)
		}
		cacheDir = filepath.Join(cacheDir, "nerite")
	}
	dir, err := filepath.Abs(filepath.Join(cacheDir, "s3", fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, where)))))
	if err != nil {
		return nil, err
	}
	client, err := connect(where)
	return &Source{address, where, client, cache(dir), 30 * time.Second}, err
}

func (s *Source) String() string { return s.address }

// List returns the folders under the repository's prefix, and drops the copies of any others.
func (s *Source) List(ctx context.Context) (names []string, err error) {
	began := time.Now()
	entries, err := s.list(ctx, "", false)
	if err != nil {
		return nil, err
	}
	if len(entries) == 0 && s.where.prefix != "" {
		return nil, fmt.Errorf("the bucket %q has no key that starts with %q", s.where.bucket, s.where.prefix)
	}
	for key := range entries {
		if name, folder := strings.CutSuffix(key, "/"); folder && name != "" {
			names = append(names, name)
		}
	}
	if _, ok := entries["config.pbtxt"]; ok && slices.ContainsFunc(names, isNumber) {
		return nil, errors.New("it is the folder of one model; name the folder above it")
	}
	slices.Sort(names)
	s.cache.prune(names, began)
	return names, nil
}

func isNumber(text string) bool {
	_, err := strconv.ParseUint(text, 10, 63)
	return err == nil
}

// Fetch brings the copy of a model up to date. Nothing in it changes before every new file has
// arrived, and files are replaced and never rewritten, so a model that has one open is not disturbed.
func (s *Source) Fetch(ctx context.Context, name string) (string, error) {
	local, err := s.cache.lock(ctx, name)
	if err != nil {
		return "", err
	}
	defer local.unlock()
	objects, err := s.list(ctx, name+"/", true)
	if err != nil {
		return "", fmt.Errorf("cannot list %s/%s: %w", s.address, name, err)
	}
	want, err := newManifest(objects)
	if err != nil {
		return "", fmt.Errorf("%s/%s: %w", s.address, name, err)
	}
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(8)
	for file, target := range local.stage(want) {
		all.Go(func() error {
			if err := s.download(ctx, objects[file], target); err != nil {
				return fmt.Errorf("cannot fetch %s/%s/%s: %w", s.address, name, file, err)
			}
			return nil
		})
	}
	if err := all.Wait(); err != nil {
		return "", err
	}
	return local.dir, local.install(want)
}

// A manifest gives the ETag of each object of a model, by its path in the model's folder. The
// path of a folder's marker ends in a slash.
type manifest map[string]string

// newManifest refuses keys that a folder cannot hold.
func newManifest(objects map[string]minio.ObjectInfo) (manifest, error) {
	delete(objects, "") // The marker of the model's own folder.
	folders := map[string]bool{}
	for key, object := range objects {
		if plain := strings.TrimSuffix(key, "/"); plain == "." || !fs.ValidPath(plain) {
			return nil, fmt.Errorf("the key %q is not a plain path inside the model's folder; rename it", object.Key)
		}
		for dir := path.Dir(key); dir != "."; dir = path.Dir(dir) {
			folders[dir] = true
		}
	}
	want := manifest{}
	for key, object := range objects {
		if !folders[key] {
			want[key] = object.ETag
		} else if object.Size > 0 { // Some tools mark a folder with an empty object, without the slash.
			return nil, fmt.Errorf("the key %q is both a file and a folder; rename one", object.Key)
		}
	}
	return want, nil
}

// list returns the objects in a folder of the repository, by their paths in it.
func (s *Source) list(ctx context.Context, folder string, recursive bool) (map[string]minio.ObjectInfo, error) {
	w := s.watch(ctx)
	defer w.stop()
	prefix, objects := s.where.prefix+folder, map[string]minio.ObjectInfo{}
	for object := range s.client.ListObjectsIter(w.ctx, s.where.bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: recursive}) {
		if object.Err != nil {
			return nil, w.explain(object.Err)
		}
		w.heard()
		objects[strings.TrimPrefix(object.Key, prefix)] = object
	}
	return objects, w.explain(nil)
}

// A watchdog ends its context when the store falls silent, which would otherwise stop all polling.
type watchdog struct {
	ctx      context.Context
	cancel   context.CancelCauseFunc
	timer    *time.Timer
	patience time.Duration
}

func (s *Source) watch(ctx context.Context) *watchdog {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(s.patience, func() { cancel(fmt.Errorf("%s has sent nothing for %v", s.where.host, s.patience)) })
	return &watchdog{ctx, cancel, timer, s.patience}
}

func (w *watchdog) heard() { w.timer.Reset(w.patience) }

func (w *watchdog) Write(data []byte) (int, error) {
	w.heard()
	return len(data), nil
}

func (w *watchdog) explain(err error) error { return cmp.Or(context.Cause(w.ctx), err) }

func (w *watchdog) stop() {
	w.timer.Stop()
	w.cancel(nil)
}
