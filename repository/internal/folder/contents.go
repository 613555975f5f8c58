// Package folder reads model folders: which models a repository holds, what each asks to have
// loaded, and whether its files have changed. It runs none of a model's code.
package folder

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
	"github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/repository/internal/config"
)

// ConfigFile is the name of a model's config.
const ConfigFile = "config.pbtxt"

// Rules says how a folder is read.
type Rules struct {
	Backends []backend.Backend
	// ConfigName prefers configs/NAME.pbtxt to config.pbtxt.
	ConfigName string
	// Strict insists on a config.
	Strict bool
}

// Contents is what a model's folder asks to have loaded. It can be loaded unless its problems refuse that.
type Contents struct {
	Name, Dir string
	// File is nil if the config could not be read at all.
	File *config.File
	// Config is the file's, with the name, backend and model file settled.
	Config  *inference.ModelConfig
	Backend backend.Backend
	// Versions are those that the policy selects, in rising order, and Dirs has their folders.
	Versions []int64
	Dirs     map[int64]string
	Problems []diagnostic.Problem

	versionNames map[int64]string // Only for a model in MLServer's format.
}

// IsMLServer reports whether the folder is in MLServer's format.
func (c *Contents) IsMLServer() bool { return c.versionNames != nil }

// VersionName spells a version as the protocol does.
func (c *Contents) VersionName(version int64) string {
	return cmp.Or(c.versionNames[version], strconv.FormatInt(version, 10))
}

// isVersion reports whether a folder's name is a number in its plainest form.
func isVersion(name string) bool {
	number, err := strconv.ParseInt(name, 10, 64)
	return err == nil && number >= 0 && strconv.FormatInt(number, 10) == name
}

// Read reads a model's folder, with its config replaced if override is set.
func Read(name, dir, override string, rules Rules) *Contents {
	c := &Contents{Name: name, Dir: dir, Dirs: map[int64]string{}}
	if c.Problems = (&config.File{}).Explain(c.readConfig(rules, override)); c.File == nil {
		return c
	}
	c.Config = proto.CloneOf(c.File.Config)
	// macOS spells accents in file names differently from editors.
	if written := c.Config.Name; written != "" && norm.NFC.String(written) != norm.NFC.String(name) {
		c.Report(diagnostic.Invalid, "name", "is %q, but the directory name is %q; write that or remove the line", written, name)
	}
	c.Config.Name = name
	c.findVersions()
	c.adoptMLServer()
	if !c.judgeConfig(rules.Backends) {
		c.Report(diagnostic.Invalid, "", "cannot tell what runs this model; put model.onnx or model.py "+
			"in a version folder such as 1/, or write backend and default_model_filename in %s", ConfigFile)
	}
	if c.Backend != nil {
		c.chooseVersions()
	}
	return c
}

// ReadConfig reads a config that has no folder. Its one version holds no files.
func ReadConfig(path string, backends []backend.Backend) *Contents {
	c := &Contents{Name: filepath.Base(path), Dir: os.DevNull, Dirs: map[int64]string{1: os.DevNull}}
	var err error
	c.File, err = config.Read(path)
	if c.Problems = (&config.File{}).Explain(err); c.File == nil {
		return c
	}
	c.Config = proto.CloneOf(c.File.Config)
	c.judgeConfig(backends)
	if c.Backend == nil && c.Config.Backend+c.Config.Platform == "" {
		c.Problems = append(c.Problems, c.File.Support("onnxruntime")...) // It supports the most.
	}
	c.Name = cmp.Or(c.Config.Name, c.Name)
	return c
}

// judgeConfig chooses the backend and finds what is wrong with the config as it is written. It
// reports whether anything says which backend is wanted.
func (c *Contents) judgeConfig(backends []backend.Backend) bool {
	field, wanted := c.wantedBackend(backends)
	if wanted != "" && c.chooseBackend(backends, field, wanted) {
		c.Problems = append(c.Problems, c.File.SupportWith(c.Backend.Info().Name, backend.DetailsOf(c.Backend))...)
	}
	c.Problems = append(c.Problems, c.File.Placeholders()...)
	if !c.File.Garbled {
		c.Problems = append(c.Problems, c.File.Validate(c.Config, true)...)
	}
	return wanted != "" || c.File.Garbled
}

// Report adds a problem with a field of the config or, if that is empty, with the folder.
func (c *Contents) Report(severity diagnostic.Severity, field, format string, args ...any) {
	problem := c.File.Problem(severity, field, format, args...)
	if field == "" {
		problem.File = c.Dir
	}
	c.Problems = append(c.Problems, problem)
}

func (c *Contents) readConfig(rules Rules, override string) (err error) {
	if override != "" {
		c.File, err = config.FromJSON(override)
		return err
	}
	path := filepath.Join(c.Dir, ConfigFile)
	if custom := filepath.Join(c.Dir, "configs", rules.ConfigName+".pbtxt"); rules.ConfigName != "" && exists(custom) {
		path = custom
	}
	if c.File, err = config.Read(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	entries, _ := os.ReadDir(c.Dir)
	for _, entry := range entries {
		switch name := entry.Name(); {
		case name == ConfigFile:
			return fmt.Errorf("%s is a link to a file that does not exist", path)
		case strings.EqualFold(strings.TrimSuffix(name, ".txt"), ConfigFile):
			return fmt.Errorf("%s has no %s, but it has %s; rename that", c.Dir, ConfigFile, name)
		}
	}
	if rules.Strict && len(mlserverVersions(c.Dir)) == 0 {
		return fmt.Errorf("%s does not exist; write it, or leave out --disable-auto-complete-config", path)
	}
	c.File = &config.File{Path: path, Config: &inference.ModelConfig{}}
	return nil
}

func (c *Contents) findVersions() {
	names, err := subfolders(c.Dir)
	if err != nil {
		c.Report(diagnostic.Invalid, "", "%v", err)
	}
	for _, name := range names {
		version, err := strconv.ParseInt(name, 10, 64)
		if isVersion(name) {
			c.Dirs[version] = filepath.Join(c.Dir, name)
			c.Versions = append(c.Versions, version)
		} else if err == nil {
			c.Report(diagnostic.Warning, "", "the folder %q is skipped; a version is a number without sign or leading zeros", name)
		}
	}
	slices.Sort(c.Versions)
}

func (c *Contents) chooseVersions() {
	if len(c.Versions) == 0 {
		if c.Backend.Info().ModelFile != "" {
			c.Report(diagnostic.Invalid, "", "has no version folder; put the model at %s", filepath.Join(c.Name, "1", c.Config.DefaultModelFilename))
			return
		}
		c.Versions, c.Dirs[1] = []int64{1}, c.Dir // Git drops the empty folder that Triton insists on.
	}
	available := c.Versions
	for _, version := range c.Config.GetVersionPolicy().GetSpecific().GetVersions() {
		if !slices.Contains(available, version) {
			c.Report(diagnostic.Warning, "version_policy.specific", "names version %d, which has no folder", version)
		}
	}
	if c.Versions = config.Versions(c.Config.GetVersionPolicy(), available); len(c.Versions) == 0 {
		c.Report(diagnostic.Invalid, "version_policy", "at least one version must be available under it, but it "+
			"selects none of %v; change it or add the folder", available)
	}
}

// Steps returns the models that must be served before this one can be opened.
func (c *Contents) Steps() []string {
	if dependent, ok := c.Backend.(backend.Dependent); ok {
		return dependent.Dependencies(c.Config)
	}
	return nil
}
