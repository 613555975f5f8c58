package hub

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protowire"
)

const modelFile = "model.onnx"

// Progress is told how many of a file's bytes have arrived.
type Progress func(file string, have, size int64)

// A Request says what to pull, and where to.
type Request struct {
	// Model is ORG/NAME, and Revision a branch, a tag or a commit.
	Model, Revision string
	// File is the ONNX file's path on the hub. It may be empty if there is an obvious one.
	File string
	// Name is the model's folder in the Repository. The default is the NAME of Model.
	Repository, Name string
	Progress         Progress
}

// A Result is where a model was put.
type Result struct {
	Name, VersionDir, Commit string
	// Unchanged is set if the highest version had these files already.
	Unchanged bool
}

var (
	modelID = regexp.MustCompile(`^(\w[\w.-]*/)?\w[\w.-]*$`)
	// companion matches what a client needs to prepare inputs and read outputs, and the model's terms.
	companion = regexp.MustCompile(`^(README\.md|LICENSE(\.\w+)?|(\w+_)?config\.json|tokenizer\.(json|model)|vocab\.(txt|json)|merges\.txt|` +
		`special_tokens_map\.json|added_tokens\.json|(spiece|sentencepiece\.bpe)\.model)$`)
)

// A pull gathers files in a hidden folder of the repository, so that a version appears whole.
type pull struct {
	*Client
	Request
	commit, stage string
	// latest is the model's highest version so far, or zero.
	latest int
	// wanted has the files by their paths in the version folder.
	wanted map[string]file
}

// Pull adds a version to the repository, and never changes one that is there.
func (c *Client) Pull(ctx context.Context, r Request) (Result, error) {
	if !modelID.MatchString(r.Model) {
		return Result{}, fmt.Errorf("%q is not the name of a model; expected ORG/NAME, such as Xenova/all-MiniLM-L6-v2", r.Model)
	}
	if r.Name = cmp.Or(r.Name, path.Base(r.Model)); filepath.Base(r.Name) != r.Name || strings.ContainsAny(r.Name[:1], "./") {
		return Result{}, fmt.Errorf("%q cannot name a model; expected the name of one visible folder", r.Name)
	}
	if strings.Contains(r.Repository, "://") {
		return Result{}, fmt.Errorf("cannot pull into %s; expected a folder", r.Repository)
	}
	commit, files, err := c.list(ctx, r.Model, r.Revision)
	if err != nil {
		return Result{}, fmt.Errorf("cannot list %s: %w", r.Model, err)
	}
	graph, err := choose(files, r)
	if err != nil {
		return Result{}, err
	}
	p := &pull{Client: c, Request: r, commit: commit, stage: filepath.Join(r.Repository, ".pull-"+r.Name), wanted: map[string]file{modelFile: graph}}
	lock, err := p.lock()
	if err != nil {
		return Result{}, err
	}
	defer lock.Close()
	entries, _ := os.ReadDir(filepath.Join(r.Repository, r.Name)) // A new model has no folder.
	for _, entry := range entries {
		number, _ := strconv.Atoi(entry.Name())
		p.latest = max(p.latest, number)
	}
	result, err := p.run(ctx, files)
	if err == nil {
		err = os.RemoveAll(p.stage)
	}
	return result, err
}

// choose returns the file that was asked for, or the usual one, or the only one.
func choose(files []file, r Request) (file, error) {
	byPath := map[string]file{}
	for _, f := range files {
		if strings.HasSuffix(f.path, ".onnx") {
			byPath[f.path] = f
		}
	}
	paths := slices.Sorted(maps.Keys(byPath))
	candidates := []string{r.File, "onnx/" + r.File}
	if r.File == "" {
		if candidates = []string{modelFile, "onnx/" + modelFile}; len(paths) == 1 {
			candidates = paths
		}
	}
	for _, candidate := range candidates {
		if f, ok := byPath[candidate]; ok {
			return f, nil
		}
	}
	if len(paths) == 0 {
		return file{}, fmt.Errorf("%s has no ONNX file; look for an export of it on the hub, or make one with `optimum-cli export onnx`", r.Model)
	}
	return file{}, fmt.Errorf("%s has no %s; choose one of these with --file:\n%s", r.Model, cmp.Or(r.File, modelFile), strings.Join(paths, "\n"))
}

func (p *pull) lock() (*os.File, error) {
	if err := os.MkdirAll(p.stage, 0o777); err != nil {
		return nil, err
	}
	folder, err := os.Open(p.stage)
	if err != nil {
		return nil, err
	}
	if errors.Is(unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		folder.Close()
		return nil, fmt.Errorf("another pull of %s into %s is under way; wait for it", p.Name, p.Repository)
	}
	return folder, nil
}

func (p *pull) versionDir(version int) string {
	return filepath.Join(p.Repository, p.Name, strconv.Itoa(version))
}

func (p *pull) run(ctx context.Context, files []file) (Result, error) {
	graph, current := p.wanted[modelFile], p.versionDir(p.latest)
	source := filepath.Join(current, modelFile)
	if !graph.matches(source) {
		if err := p.obtain(ctx, modelFile); err != nil {
			return Result{}, err
		}
		source = filepath.Join(p.stage, graph.sum)
	}
	weights, err := externalWeights(source)
	if err != nil {
		return Result{}, err
	}
	for _, f := range files {
		if companion.MatchString(f.path) {
			p.wanted[f.path] = f
		}
	}
	for _, name := range weights {
		at := slices.IndexFunc(files, func(f file) bool { return f.path == path.Join(path.Dir(graph.path), name) })
		if at < 0 || !filepath.IsLocal(name) {
			return Result{}, fmt.Errorf("%s keeps weights in %q, which is not in its folder on the hub", graph.path, name)
		}
		p.wanted[name] = files[at]
	}
	names := slices.Sorted(maps.Keys(p.wanted))
	if !slices.ContainsFunc(names, func(name string) bool { return !p.wanted[name].matches(filepath.Join(current, name)) }) {
		return Result{p.Name, current, p.commit, true}, nil
	}
	for _, name := range names {
		if err := p.obtain(ctx, name); err != nil {
			return Result{}, err
		}
	}
	return Result{Name: p.Name, VersionDir: p.versionDir(p.latest + 1), Commit: p.commit}, p.publish()
}

// obtain puts a wanted file in the stage, under its checksum.
func (p *pull) obtain(ctx context.Context, name string) error {
	f := p.wanted[name]
	if !checksum.MatchString(f.sum) {
		return fmt.Errorf("the hub lists no checksum for %s; for a gated model, accept its terms and set HF_TOKEN", f.path)
	}
	address := fmt.Sprintf("%s/%s/resolve/%s/%s", p.endpoint, p.Model, url.PathEscape(p.commit), (&url.URL{Path: f.path}).EscapedPath())
	copies := []string{filepath.Join(p.versionDir(p.latest), name), filepath.Join(p.cacheOf(p.Model), "blobs", f.sum)}
	return p.fetch(ctx, &download{file: f, address: address, progress: p.Progress}, filepath.Join(p.stage, f.sum), copies)
}

// publish moves the files into place in one step, as far as a server can see.
func (p *pull) publish() error {
	model := filepath.Join(p.stage, "model")
	version := filepath.Join(model, strconv.Itoa(p.latest+1))
	moved := map[string]string{}
	err := os.RemoveAll(model)
	for name, f := range p.wanted {
		target := filepath.Join(version, name)
		if err = cmp.Or(err, os.MkdirAll(filepath.Dir(target), 0o777)); moved[f.sum] != "" {
			err = cmp.Or(err, os.Link(moved[f.sum], target))
		} else {
			err, moved[f.sum] = cmp.Or(err, os.Rename(filepath.Join(p.stage, f.sum), target)), target
		}
	}
	if err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Join(p.Repository, p.Name)); err != nil {
		return os.Rename(model, filepath.Join(p.Repository, p.Name))
	}
	return os.Rename(version, p.versionDir(p.latest+1))
}

// externalWeights returns the files that an ONNX file refers to. Wherever a tensor is nested, it
// names its file in an entry whose key is "location".
func externalWeights(path string) (names []string, err error) {
	content, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	const window, overlap = 1 << 20, 8 << 10
	key, reader := []byte("\x0a\x08location\x12"), bufio.NewReaderSize(content, window)
	for {
		data, err := reader.Peek(window)
		for _, rest := range bytes.Split(data, key)[1:] {
			if name, n := protowire.ConsumeString(rest); n > 0 && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
		if errors.Is(err, io.EOF) {
			return names, nil
		}
		if err != nil {
			return nil, err
		}
		_, _ = reader.Discard(window - overlap) // So much is buffered.
	}
}
