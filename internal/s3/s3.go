// Package s3 is a model repository in an S3 bucket, served from a copy on the local disk.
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
	"strings"
	"syscall"

	"github.com/minio/minio-go/v7"
	"golang.org/x/sync/errgroup"
)

// A Source is a repository.Source.
type Source struct {
	address string
	where   location
	client  *minio.Client
	cache   string
}

// Open contacts nobody yet. Copies are kept under cacheDir, or else in the user's cache folder.
func Open(address, cacheDir string) (*Source, error) {
	where, err := parse(address, cmp.Or(os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL")))
	if err != nil {
		return nil, err
	}
	if cacheDir == "" {
		if cacheDir, err = os.UserCacheDir(); err != nil {
			return nil, fmt.Errorf("%w; name a folder for the local copy with --repository-cache", err)
		}
		cacheDir = filepath.Join(cacheDir, "nerite")
	}
	cache, err := filepath.Abs(filepath.Join(cacheDir, "s3", fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, where)))))
	if err != nil {
		return nil, err
	}
	client, err := connect(where)
	return &Source{address, where, client, cache}, err
}

func (s *Source) String() string { return s.address }

// List returns the folders under the repository's prefix.
func (s *Source) List(ctx context.Context) (names []string, err error) {
	for object := range s.client.ListObjectsIter(ctx, s.where.bucket, minio.ListObjectsOptions{Prefix: s.where.prefix}) {
		if object.Err != nil {
			return nil, object.Err
		}
		if name, folder := strings.CutSuffix(strings.TrimPrefix(object.Key, s.where.prefix), "/"); folder && name != "" {
			names = append(names, name)
		}
	}
	return names, ctx.Err()
}

// A manifest gives the ETag of each object of a model, by its path in the model's folder.
type manifest map[string]string

// Fetch brings the copy of a model up to date. Nothing in it changes before every new file has
// arrived, and files are replaced and never rewritten, so a model that has one open is not disturbed.
func (s *Source) Fetch(ctx context.Context, name string) (string, error) {
	dir, work := filepath.Join(s.cache, "models", name), filepath.Join(s.cache, "work", name)
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.MkdirAll(work, 0o700)); err != nil {
		return "", fmt.Errorf("%w; name a writable folder with --repository-cache", err)
	}
	// The record is also the lock, since several servers may share the cache.
	record, err := os.OpenFile(work+".json", os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return "", err
	}
	defer record.Close()
	if err := syscall.Flock(int(record.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	var have manifest
	_ = json.NewDecoder(record).Decode(&have) // Without a record, everything is fetched.
	want, err := s.objects(ctx, name)
	if err != nil {
		return "", fmt.Errorf("cannot list %s/%s: %w", s.address, name, err)
	}
	arrived, err := s.download(ctx, name, want, work, func(path string) bool {
		_, err := os.Stat(filepath.Join(dir, path))
		return err == nil && have[path] == want[path]
	})
	if err != nil || len(arrived) == 0 && maps.Equal(have, want) {
		return dir, err
	}
	if err := cmp.Or(record.Truncate(0), install(dir, want, arrived)); err != nil {
		return "", err
	}
	return dir, json.NewEncoder(io.NewOffsetWriter(record, 0)).Encode(want)
}

func (s *Source) objects(ctx context.Context, name string) (manifest, error) {
	prefix, objects := s.where.prefix+name+"/", manifest{}
	for object := range s.client.ListObjectsIter(ctx, s.where.bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
		path := strings.TrimPrefix(object.Key, prefix)
		switch {
		case object.Err != nil:
			return nil, object.Err
		case path == "":
		case !fs.ValidPath(strings.TrimSuffix(path, "/")):
			return nil, fmt.Errorf("the key %q is not a plain path inside the model's folder; rename it", object.Key)
		default:
			objects[path] = object.ETag
		}
	}
	return objects, ctx.Err()
}

// download fetches what is not current into work, and returns where each path went.
func (s *Source) download(ctx context.Context, name string, want manifest, work string, current func(string) bool) (map[string]string, error) {
	arrived := map[string]string{}
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(8)
	for path, tag := range want {
		if current(path) {
			continue
		}
		if arrived[path] = ""; strings.HasSuffix(path, "/") { // The marker of a folder.
			continue
		}
		target := filepath.Join(work, fmt.Sprint(len(arrived)))
		arrived[path] = target
		all.Go(func() error {
			if err := s.get(ctx, s.where.prefix+name+"/"+path, tag, target); err != nil {
				return fmt.Errorf("cannot fetch %s/%s/%s: %w", s.address, name, path, err)
			}
			return nil
		})
	}
	return arrived, all.Wait()
}

func (s *Source) get(ctx context.Context, key, tag, target string) error {
	var options minio.GetObjectOptions
	if err := options.SetMatchETag(tag); err != nil {
		return err
	}
	object, err := s.client.GetObject(ctx, s.where.bucket, key, options)
	if err != nil {
		return err
	}
	defer object.Close()
	file, err := os.Create(target)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, object)
	return cmp.Or(err, file.Sync(), file.Close())
}

// install removes what is no longer wanted from dir, and moves the new files in.
func install(dir string, want manifest, arrived map[string]string) error {
	keep := map[string]bool{".": true}
	for path := range want {
		for path = filepath.Clean(path); !keep[path]; path = filepath.Dir(path) {
			keep[path] = true
		}
	}
	err := fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		_, wantedAsFile := want[path]
		if err != nil || keep[path] && entry.IsDir() != wantedAsFile {
			return err
		}
		if err := os.RemoveAll(filepath.Join(dir, path)); err != nil || !entry.IsDir() {
			return err
		}
		return fs.SkipDir
	})
	for path, file := range arrived {
		err = cmp.Or(err, os.MkdirAll(filepath.Join(dir, filepath.Dir(path)), 0o700))
		if file != "" {
			err = cmp.Or(err, os.Rename(file, filepath.Join(dir, path)))
		}
	}
	return err
}
