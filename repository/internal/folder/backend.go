package folder

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/diagnostic"
	"github.com/nerite-server/nerite/internal/suggest"
)

// holds reports whether any version folder has the file.
func (c *Contents) holds(file string) bool {
	return file != "" && slices.ContainsFunc(c.Versions, func(v int64) bool { return exists(filepath.Join(c.Dirs[v], file)) })
}

// wantedBackend returns the backend or platform that the config or else the files call for.
func (c *Contents) wantedBackend(backends []backend.Backend) (field, name string) {
	switch cfg := c.Config; {
	case cfg.Backend != "":
		return "backend", cfg.Backend
	case cfg.Platform != "":
		return "platform", cfg.Platform
	}
	for _, b := range backends {
		info, stated := b.Info(), c.Config.DefaultModelFilename
		if stated != "" && filepath.Ext(stated) == filepath.Ext(info.ModelFile) ||
			stated == "" && (c.holds(info.ModelFile) || info.ModelFile != "" && exists(filepath.Join(c.Dir, info.ModelFile))) {
			return "", info.Name
		}
	}
	for _, other := range [][2]string{
		{"model.plan", "tensorrt"}, {"model.pt", "pytorch"}, {"model.savedmodel", "tensorflow"},
		{"model.graphdef", "tensorflow"}, {"xgboost.json", "fil"}, {"model.xml", "openvino"},
	} {
		if c.holds(other[0]) {
			return "", other[1]
		}
	}
	if dot := strings.LastIndex(c.Name, "."); dot > 0 { // Triton takes a name such as "model.python" as a hint.
		if slices.ContainsFunc(backends, func(b backend.Backend) bool { return b.Info().Name == c.Name[dot+1:] }) {
			return "", c.Name[dot+1:]
		}
	}
	return "", ""
}

func (c *Contents) chooseBackend(backends []backend.Backend, field, wanted string) bool {
	var names []string
	for _, b := range backends {
		if info := b.Info(); wanted == info.Name || field == "platform" && wanted == info.Platform {
			c.Backend = b
		}
		names = append(names, b.Info().Name)
	}
	if c.Backend == nil {
		if near := suggest.Closest(wanted, names); near != "" && wanted != "pytorch" {
			c.Report(diagnostic.Invalid, field, "is %q; write backend: %q", wanted, near)
		} else {
			c.Problems = append(c.Problems, c.File.MissingBackend(field, wanted, names))
		}
		return false
	}
	info, cfg := c.Backend.Info(), c.Config
	if cfg.Platform != "" && cfg.Platform != info.Platform && cfg.Platform != info.Name {
		severity := diagnostic.Invalid
		if info.Platform == "" {
			severity = diagnostic.Warning
		}
		c.Report(severity, "platform", "is %q, which does not go with the %s backend; remove it", cfg.Platform, info.Name)
	}
	if cfg.Platform = cmp.Or(cfg.Platform, info.Platform); info.Name != info.Platform {
		cfg.Backend = info.Name
	}
	cfg.DefaultModelFilename = cmp.Or(cfg.DefaultModelFilename, info.ModelFile)
	return true
}
