package folder

import (
	"cmp"
	"encoding/json"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/nerite-server/nerite/internal/diagnostic"
	"github.com/nerite-server/nerite/internal/textfile"
	"github.com/nerite-server/nerite/proto/inference"
)

const mlserverFile = "model-settings.json"

// An mlserverVersion is a folder with MLServer's settings. The Python backend reads those in
// full and reports their mistakes; the repository only needs the name and the version.
type mlserverVersion struct{ dir, name, label string }

// mlserverVersions returns the versions in a model's folder, from the lowest. A folder with a
// config.pbtxt has none.
func mlserverVersions(dir string) (versions []mlserverVersion) {
	if exists(filepath.Join(dir, ConfigFile)) {
		return nil
	}
	folders, _ := subfolders(dir) // Read reports a folder that cannot be read.
	for _, folder := range append(folders, "") {
		text, err := textfile.Read(filepath.Join(dir, folder, mlserverFile))
		if err != nil {
			continue
		}
		var settings struct {
			Name       string
			Parameters struct{ Version string }
		}
		_ = json.Unmarshal([]byte(text), &settings)
		versions = append(versions, mlserverVersion{filepath.Join(dir, folder), settings.Name, cmp.Or(settings.Parameters.Version, folder, "1")})
	}
	slices.SortFunc(versions, func(a, b mlserverVersion) int {
		if isVersion(a.label) && isVersion(b.label) && len(a.label) != len(b.label) {
			return len(a.label) - len(b.label)
		}
		return cmp.Compare(a.label, b.label)
	})
	return versions
}

// ModelName returns the name under which a folder is served.
func ModelName(dir string) string {
	if versions := mlserverVersions(dir); len(versions) > 0 && CheckName(versions[len(versions)-1].name) == nil {
		return versions[len(versions)-1].name
	}
	return filepath.Base(dir)
}

// adoptMLServer hands a folder in MLServer's format to the Python backend, with every version.
func (c *Contents) adoptMLServer() {
	cfg, versions := c.Config, mlserverVersions(c.Dir)
	if cfg.Backend != "" || cfg.Platform != "" || len(versions) == 0 {
		return
	}
	cfg.Backend, cfg.DefaultModelFilename = "python", mlserverFile
	cfg.VersionPolicy = &inference.ModelVersionPolicy{PolicyChoice: &inference.ModelVersionPolicy_All_{All: &inference.ModelVersionPolicy_All{}}}
	c.Versions, c.versionNames = nil, map[int64]string{}
	numbered := !slices.ContainsFunc(versions, func(v mlserverVersion) bool { return !isVersion(v.label) })
	for i, v := range versions {
		if i > 0 && v.label == versions[i-1].label {
			c.Report(diagnostic.Invalid, "", "%s and %s are both version %q; set parameters.version in one", versions[i-1].dir, v.dir, v.label)
		}
		number := int64(i + 1)
		if numbered {
			number, _ = strconv.ParseInt(v.label, 10, 64)
		}
		c.Versions, c.Dirs[number], c.versionNames[number] = append(c.Versions, number), v.dir, v.label
	}
}
