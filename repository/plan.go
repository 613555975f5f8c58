package repository

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"
	"google.golang.org/protobuf/proto"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/diagnostic"
	"github.com/nerite-server/nerite/internal/suggest"
	"github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/repository/internal/config"
)

const configFile = "config.pbtxt"

// A plan is what a model's folder asks to have loaded. Making one runs none of the model's code.
type plan struct {
	name, dir string
	file      *config.File
	// config is the file's, with the name, backend and model file settled.
	config   *inference.ModelConfig
	backend  backend.Backend
	versions []int64
	dirs     map[int64]string
	// labels names the versions of a model in MLServer's format, and is otherwise nil.
	labels   map[int64]string
	problems []diagnostic.Problem
}

func (p *plan) versionName(version int64) string {
	return cmp.Or(p.labels[version], strconv.FormatInt(version, 10))
}

// isVersion reports whether a folder's name is a number in its plainest form.
func isVersion(name string) bool {
	number, err := strconv.ParseInt(name, 10, 64)
	return err == nil && number >= 0 && strconv.FormatInt(number, 10) == name
}

// makePlan reads a folder, with its config replaced if override is set. The plan can be loaded
// unless its problems refuse that.
func (o *Options) makePlan(name, dir, override string) *plan {
	p := &plan{name: name, dir: dir, dirs: map[int64]string{}}
	if p.problems = (&config.File{}).Explain(p.readConfig(o, override)); p.file == nil {
		return p
	}
	p.config = proto.CloneOf(p.file.Config)
	// macOS spells accents in file names differently from editors.
	if written := p.config.Name; written != "" && norm.NFC.String(written) != norm.NFC.String(name) {
		p.report(diagnostic.Invalid, "name", "is %q, but the directory name is %q; write that or remove the line", written, name)
	}
	p.config.Name = name
	p.findVersions()
	p.adoptMLServer()
	if !p.judgeConfig(o.Backends) {
		p.report(diagnostic.Invalid, "", "cannot tell what runs this model; put model.onnx or model.py "+
			"in a version folder such as 1/, or write backend and default_model_filename in %s", configFile)
	}
	if p.backend != nil {
		p.chooseVersions()
	}
	return p
}

// judgeConfig chooses the backend and finds what is wrong with the config as it is written. It
// reports whether anything says which backend is wanted.
func (p *plan) judgeConfig(backends []backend.Backend) bool {
	field, wanted := p.wantedBackend(backends)
	if wanted != "" && p.chooseBackend(backends, field, wanted) {
		p.problems = append(p.problems, p.file.Support(p.backend.Info().Name)...)
	}
	p.problems = append(p.problems, p.file.Placeholders()...)
	if !p.file.Garbled {
		p.problems = append(p.problems, p.file.Validate(p.config, true)...)
	}
	return wanted != "" || p.file.Garbled
}

func (p *plan) report(severity diagnostic.Severity, field, format string, args ...any) {
	problem := p.file.Problem(severity, field, format, args...)
	if field == "" {
		problem.File = p.dir
	}
	p.problems = append(p.problems, problem)
}

func (p *plan) readConfig(o *Options, override string) (err error) {
	if override != "" {
		p.file, err = config.FromJSON(override)
		return err
	}
	path := filepath.Join(p.dir, configFile)
	if custom := filepath.Join(p.dir, "configs", o.ConfigName+".pbtxt"); o.ConfigName != "" && exists(custom) {
		path = custom
	}
	if p.file, err = config.Read(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	entries, _ := os.ReadDir(p.dir)
	for _, entry := range entries {
		switch name := entry.Name(); {
		case name == configFile:
			return fmt.Errorf("%s is a link to a file that does not exist", path)
		case strings.EqualFold(strings.TrimSuffix(name, ".txt"), configFile):
			return fmt.Errorf("%s has no %s, but it has %s; rename that", p.dir, configFile, name)
		}
	}
	if o.Strict && len(mlserverVersions(p.dir)) == 0 {
		return fmt.Errorf("%s does not exist; write it, or leave out --disable-auto-complete-config", path)
	}
	p.file = &config.File{Path: path, Config: &inference.ModelConfig{}}
	return nil
}

func (p *plan) findVersions() {
	names, err := subfolders(p.dir)
	if err != nil {
		p.report(diagnostic.Invalid, "", "%v", err)
	}
	for _, name := range names {
		version, err := strconv.ParseInt(name, 10, 64)
		if isVersion(name) {
			p.dirs[version] = filepath.Join(p.dir, name)
			p.versions = append(p.versions, version)
		} else if err == nil {
			p.report(diagnostic.Warning, "", "the folder %q is skipped; a version is a number without sign or leading zeros", name)
		}
	}
	slices.Sort(p.versions)
}

// holds reports whether any version folder has the file.
func (p *plan) holds(file string) bool {
	return file != "" && slices.ContainsFunc(p.versions, func(v int64) bool { return exists(filepath.Join(p.dirs[v], file)) })
}

// wantedBackend returns the backend or platform that the config or else the files call for.
func (p *plan) wantedBackend(backends []backend.Backend) (field, name string) {
	switch c := p.config; {
	case c.Backend != "":
		return "backend", c.Backend
	case c.Platform != "":
		return "platform", c.Platform
	}
	for _, b := range backends {
		info, stated := b.Info(), p.config.DefaultModelFilename
		if stated != "" && filepath.Ext(stated) == filepath.Ext(info.ModelFile) ||
			stated == "" && (p.holds(info.ModelFile) || info.ModelFile != "" && exists(filepath.Join(p.dir, info.ModelFile))) {
			return "", info.Name
		}
	}
	for _, other := range [][2]string{
		{"model.plan", "tensorrt"}, {"model.pt", "pytorch"}, {"model.savedmodel", "tensorflow"},
		{"model.graphdef", "tensorflow"}, {"xgboost.json", "fil"}, {"model.xml", "openvino"},
	} {
		if p.holds(other[0]) {
			return "", other[1]
		}
	}
	if dot := strings.LastIndex(p.name, "."); dot > 0 { // Triton takes a name such as "model.python" as a hint.
		if slices.ContainsFunc(backends, func(b backend.Backend) bool { return b.Info().Name == p.name[dot+1:] }) {
			return "", p.name[dot+1:]
		}
	}
	return "", ""
}

func (p *plan) chooseBackend(backends []backend.Backend, field, wanted string) bool {
	var names []string
	for _, b := range backends {
		if info := b.Info(); wanted == info.Name || field == "platform" && wanted == info.Platform {
			p.backend = b
		}
		names = append(names, b.Info().Name)
	}
	if p.backend == nil {
		if near := suggest.Closest(wanted, names); near != "" && wanted != "pytorch" {
			p.report(diagnostic.Invalid, field, "is %q; write backend: %q", wanted, near)
		} else {
			p.problems = append(p.problems, p.file.MissingBackend(field, wanted, names))
		}
		return false
	}
	info, c := p.backend.Info(), p.config
	if c.Platform != "" && c.Platform != info.Platform && c.Platform != info.Name {
		severity := diagnostic.Invalid
		if info.Platform == "" {
			severity = diagnostic.Warning
		}
		p.report(severity, "platform", "is %q, which does not go with the %s backend; remove it", c.Platform, info.Name)
	}
	if c.Platform = cmp.Or(c.Platform, info.Platform); info.Name != info.Platform {
		c.Backend = info.Name
	}
	c.DefaultModelFilename = cmp.Or(c.DefaultModelFilename, info.ModelFile)
	return true
}

func (p *plan) chooseVersions() {
	if len(p.versions) == 0 {
		if p.backend.Info().ModelFile != "" {
			p.report(diagnostic.Invalid, "", "has no version folder; put the model at %s", filepath.Join(p.name, "1", p.config.DefaultModelFilename))
			return
		}
		p.versions, p.dirs[1] = []int64{1}, p.dir // Git drops the empty folder that Triton insists on.
	}
	available := p.versions
	for _, version := range p.config.GetVersionPolicy().GetSpecific().GetVersions() {
		if !slices.Contains(available, version) {
			p.report(diagnostic.Warning, "version_policy.specific", "names version %d, which has no folder", version)
		}
	}
	if p.versions = config.Versions(p.config.GetVersionPolicy(), available); len(p.versions) == 0 {
		p.report(diagnostic.Invalid, "version_policy", "at least one version must be available under it, but it "+
			"selects none of %v; change it or add the folder", available)
	}
}

func (p *plan) dependencies() []string {
	if dependent, ok := p.backend.(backend.Dependent); ok {
		return dependent.Dependencies(p.config)
	}
	return nil
}
