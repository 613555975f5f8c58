package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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

	"github.com/nerite-server/nerite/proto/inference"
)

const (
	modelFile     = "model.onnx"
	tokenizerFile = "tokenizer.json"
)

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
	// Export asks for an export even if the hub has an ONNX file.
	Export bool
	// Precision is that of a language model's weights. It is empty for the default.
	Precision string
	// Python is the interpreter from which the export's environment is made. ExportPython, if it
	// is set, has what an export needs already, and is used in place of that environment.
	Python, ExportPython string
	// Inspect returns the inputs and outputs of the ONNX file in a folder, as the server completes them.
	Inspect func(versionDir string) (*inference.ModelConfig, error)
	// Progress is told of downloads, and Say of every other step.
	Progress Progress
	Say      func(line string)
}

// A Result is where a model was put.
type Result struct {
	Name, VersionDir, Commit string
	// Unchanged is set if the highest version had these files already.
	Unchanged bool
	// Route and Body are an HTTP request that the model answers. They are empty if none is known.
	Route, Body string
}

var modelID = regexp.MustCompile(`^(\w[\w.-]*/)?\w[\w.-]*$`)

// A pull gathers files in a hidden folder of the repository, so that a version appears whole.
type pull struct {
	*Client
	Request
	commit, stage string
	// files are all that the hub lists.
	files []file
	// latest is the model's highest version so far, or zero.
	latest int
	// wanted has the files by their paths in the version folder.
	wanted map[string]file
	// made is the folder of an export's files, which join the wanted ones, or is empty.
	made string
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
	p := &pull{Client: c, Request: r, commit: commit, files: files, stage: filepath.Join(r.Repository, ".pull-"+r.Name)}
	if !p.exportable() { // A refusal here leaves nothing behind.
		if _, err := p.graph(); err != nil {
			return Result{}, err
		}
	}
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
	result, err := p.run(ctx)
	if err != nil {
		return Result{}, err
	}
	result.Route, result.Body = p.example(result.VersionDir)
	return result, os.RemoveAll(p.stage)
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

func (p *pull) run(ctx context.Context) (Result, error) {
	kind, err := p.exportKind(ctx)
	if err != nil {
		return Result{}, err
	}
	if p.Precision != "" && (kind == nil || kind.Precision == "") {
		return Result{}, fmt.Errorf("--precision is for a language model that is built from its original weights, which %s is not here; leave it out", p.Model)
	}
	var unchanged bool
	if kind != nil {
		unchanged, err = p.export(ctx, kind)
	} else {
		unchanged, err = p.download(ctx)
	}
	switch {
	case err != nil:
		return Result{}, err
	case unchanged:
		return Result{Name: p.Name, VersionDir: p.versionDir(p.latest), Commit: p.commit, Unchanged: true}, nil
	}
	return Result{Name: p.Name, VersionDir: p.versionDir(p.latest + 1), Commit: p.commit}, p.publish()
}

// graph returns the hub's ONNX file that is to be served.
func (p *pull) graph() (file, error) {
	if p.Export {
		return file{}, fmt.Errorf("cannot export %s; expected no --file, and a model with a config.json and weights for transformers", p.Model)
	}
	return choose(p.files, p.Request)
}

// download gathers the hub's ONNX file and what belongs with it, unless the latest version has them.
func (p *pull) download(ctx context.Context) (unchanged bool, err error) {
	graph, err := p.graph()
	if err != nil {
		return false, err
	}
	p.wanted = companions(p.files, graph)
	p.wanted[modelFile] = graph
	source := filepath.Join(p.versionDir(p.latest), modelFile)
	if !graph.matches(source) {
		if err := p.obtain(ctx, map[string]file{modelFile: graph}); err != nil {
			return false, err
		}
		source = filepath.Join(p.stage, graph.sum)
	}
	weights, err := externalWeights(source)
	if err != nil {
		return false, err
	}
	for _, name := range weights {
		at := slices.IndexFunc(p.files, func(f file) bool { return f.path == path.Join(path.Dir(graph.path), name) })
		if at < 0 || !filepath.IsLocal(name) {
			return false, fmt.Errorf("%s keeps weights in %q, which is not in its folder on the hub", graph.path, name)
		}
		p.wanted[name] = p.files[at]
	}
	if p.latestHas(p.wanted) {
		return true, nil
	}
	return false, p.obtain(ctx, p.wanted)
}

// latestHas reports whether the highest version has all of these files, by their paths in it.
func (p *pull) latestHas(files map[string]file) bool {
	for name, f := range files {
		if !f.matches(filepath.Join(p.versionDir(p.latest), name)) {
			return false
		}
	}
	return true
}

// obtain puts files in the stage, under their checksums. Their keys are their paths in a version folder.
func (p *pull) obtain(ctx context.Context, files map[string]file) error {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		f := files[name]
		if !checksum.MatchString(f.sum) {
			return fmt.Errorf("the hub lists no checksum for %s; for a gated model, accept its terms and set HF_TOKEN", f.path)
		}
		address := fmt.Sprintf("%s/%s/resolve/%s/%s", p.endpoint, p.Model, url.PathEscape(p.commit), (&url.URL{Path: f.path}).EscapedPath())
		copies := []string{filepath.Join(p.versionDir(p.latest), name), filepath.Join(p.cacheOf(p.Model), "blobs", f.sum)}
		if err := p.fetch(ctx, &download{file: f, address: address, progress: p.Progress}, filepath.Join(p.stage, f.sum), copies); err != nil {
			return err
		}
	}
	return nil
}

// publish moves the files into place in one step, as far as a server can see.
func (p *pull) publish() error {
	model, home := filepath.Join(p.stage, "model"), filepath.Join(p.Repository, p.Name)
	version := filepath.Join(model, strconv.Itoa(p.latest+1))
	err := errors.Join(os.RemoveAll(model), os.Mkdir(model, 0o777))
	if p.made != "" {
		err = cmp.Or(err, os.Rename(p.made, version))
	}
	moved := map[string]string{}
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
	if _, err := os.Stat(home); err != nil {
		return os.Rename(model, home)
	}
	return os.Rename(version, p.versionDir(p.latest+1))
}
