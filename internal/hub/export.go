package hub

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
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

	"github.com/nerite-server/nerite/internal/hub/internal/export"
	"github.com/nerite-server/nerite/internal/pytool"
)

// recordFile lies beside an export, so that pulling again can tell that nothing has changed.
const recordFile = "nerite-export.json"

// A record says what an export was made from, and what it made.
type record struct {
	Model  string `json:"model"`
	Commit string `json:"commit"`
	Kind   string `json:"kind"`
	// Sources has the checksums of the hub's files, by their paths.
	Sources map[string]string `json:"sources"`
	Made    []madeFile        `json:"made"`
}

type madeFile struct {
	Path   string `json:"path"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

// exportable reports whether the hub has what an export starts from, and no ONNX file was asked for.
func (p *pull) exportable() bool {
	_, described := matching(p.files, companion)[descriptionFile]
	return p.File == "" && described && originalWeights(p.files) != nil
}

// exportKind returns how the model is to be exported, or nil if the hub's ONNX file is taken.
func (p *pull) exportKind(ctx context.Context) (*export.Kind, error) {
	if !p.exportable() {
		return nil, nil
	}
	config := matching(p.files, companion)[descriptionFile]
	if err := p.obtain(ctx, map[string]file{descriptionFile: config}); err != nil {
		return nil, err
	}
	var d description
	_ = readJSON(filepath.Join(p.stage, config.sum), &d) // An export reports what is wrong with the file.
	source := export.Source{Architectures: d.Architectures, HasDense: len(matching(p.files, moduleWeights)) > 0}
	for _, f := range p.files {
		source.Files = append(source.Files, f.path)
		source.HasONNX = source.HasONNX || !p.Export && strings.HasSuffix(f.path, ".onnx")
	}
	source.Precision = p.Precision
	var err error
	if source.HasONNX && source.IsLanguageModel() {
		source.WantsChat, err = p.wantsChat(ctx)
	}
	return export.Choose(source), err
}

// wantsChat reports whether the model has a chat template. A folder that serves the hub's ONNX file
// already goes on doing so, since its clients send tensors.
func (p *pull) wantsChat(ctx context.Context) (bool, error) {
	if _, err := os.Stat(filepath.Join(p.versionDir(p.latest), modelFile)); err == nil {
		return false, nil
	}
	found := matching(p.files, companion)
	settings, hasSettings := found[tokenizerSettings]
	if _, ok := found[templateFile]; ok || !hasSettings {
		return ok, nil
	}
	err := p.obtain(ctx, map[string]file{tokenizerSettings: settings})
	return hasTemplate(filepath.Join(p.stage, settings.sum)), err
}

// export fetches the original and converts it, unless the latest version was made from the same files.
func (p *pull) export(ctx context.Context, kind *export.Kind) (unchanged bool, err error) {
	p.wanted = matching(p.files, companion)
	sources := originalWeights(p.files)
	maps.Copy(sources, p.wanted)
	r := record{Model: p.Model, Commit: p.commit, Kind: kind.Name, Sources: map[string]string{}}
	for name, f := range sources {
		r.Sources[name] = f.sum
	}
	if p.latestWasMade(r) {
		return true, nil
	}
	if err := p.obtain(ctx, sources); err != nil {
		return false, err
	}
	stage, err := filepath.Abs(p.stage)
	original, made := filepath.Join(stage, "original"), filepath.Join(stage, "export")
	err = cmp.Or(err, os.RemoveAll(original))
	for name, f := range sources {
		link := filepath.Join(original, name)
		err = cmp.Or(err, os.MkdirAll(filepath.Dir(link), 0o777), os.Symlink(filepath.Join(stage, f.sum), link))
	}
	if err != nil {
		return false, err
	}
	if err := kind.Run(ctx, original, made, pytool.Options{Python: p.Python, Prepared: p.ExportPython, Say: p.Say}); err != nil {
		return false, fmt.Errorf("cannot export %s: %w", p.Model, err)
	}
	if r.Made, err = listMade(made); err != nil {
		return false, err
	}
	// Where the export wrote a file that the hub has too, the hub's own is kept.
	r.Made = slices.DeleteFunc(r.Made, func(m madeFile) bool {
		_, taken := p.wanted[m.Path]
		if taken {
			err = cmp.Or(err, os.Remove(filepath.Join(made, m.Path)))
		}
		return taken
	})
	text, _ := json.MarshalIndent(r, "", "  ") // Text and numbers always have an encoding.
	p.made = made
	return false, cmp.Or(err, os.WriteFile(filepath.Join(made, recordFile), append(text, '\n'), 0o666))
}

// latestWasMade reports whether the highest version is an intact export of the same files.
func (p *pull) latestWasMade(want record) bool {
	var got record
	if readJSON(filepath.Join(p.versionDir(p.latest), recordFile), &got) != nil || got.Kind != want.Kind || !maps.Equal(got.Sources, want.Sources) {
		return false
	}
	files := maps.Clone(p.wanted)
	for _, m := range got.Made {
		files[m.Path] = file{m.Path, m.Size, m.SHA256}
	}
	return p.latestHas(files)
}

func listMade(folder string) (made []madeFile, err error) {
	err = fs.WalkDir(os.DirFS(folder), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.Open(filepath.Join(folder, path))
		if err != nil {
			return err
		}
		sum := sha256.New()
		size, err := io.Copy(sum, content)
		made = append(made, madeFile{path, size, hex.EncodeToString(sum.Sum(nil))})
		return errors.Join(err, content.Close())
	})
	return made, err
}
