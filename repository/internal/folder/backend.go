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
		if slices.ContainsFunc(backend.DetailsOf(b).Formats, c.hasFormat) {
			return "", b.Info().Name
		}
	}
	for _, other := range [][2]string{{planFile, "tensorrt"}, {"model.xml", "openvino"}} {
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

// hasFormat reports whether the model's file is of this format, going by its name.
func (c *Contents) hasFormat(format backend.Info) bool {
	if format.ModelFile == "" {
		return false
	}
	if stated := c.Config.DefaultModelFilename; stated != "" {
		return filepath.Ext(stated) == filepath.Ext(format.ModelFile)
	}
	return c.holds(format.ModelFile) || exists(filepath.Join(c.Dir, format.ModelFile))
}

// findBackend returns the first backend that has this name or, if the field is platform, this platform.
func findBackend(backends []backend.Backend, field, wanted string) backend.Backend {
	for _, b := range backends {
		for _, format := range backend.DetailsOf(b).Formats {
			if wanted == format.Name || field == "platform" && wanted == format.Platform {
				return b
			}
		}
	}
	return nil
}

func (c *Contents) chooseBackend(backends []backend.Backend, field, wanted string) bool {
	if c.Backend = findBackend(backends, field, wanted); c.Backend == nil {
		c.Backend = c.replacePlan(backends, field, wanted)
	}
	if c.Backend == nil {
		var names []string
		for _, b := range backends {
			names = append(names, b.Info().Name)
		}
		if near := suggest.Closest(wanted, names); near != "" && !slices.Contains(tritonBackends, wanted) {
			c.Report(diagnostic.Invalid, field, "is %q; write backend: %q", wanted, near)
		} else {
			c.Problems = append(c.Problems, c.File.MissingBackend(field, wanted, names))
		}
		return false
	}
	format, cfg := c.chooseFormat(), c.Config
	if cfg.Platform = cmp.Or(cfg.Platform, format.Platform); format.Name != format.Platform {
		cfg.Backend = format.Name
	}
	cfg.DefaultModelFilename = cmp.Or(cfg.DefaultModelFilename, format.ModelFile)
	return true
}

// tritonBackends are real names, however much they resemble one that is here.
var tritonBackends = []string{"pytorch", "tensorflow", "fil", "tensorrt", "tensorrtllm", "dali", "vllm"}

// chooseFormat goes by the config's platform, and then by the files.
func (c *Contents) chooseFormat() backend.Info {
	all, platform := backend.DetailsOf(c.Backend).Formats, c.Config.Platform
	formats := slices.DeleteFunc(slices.Clone(all), func(format backend.Info) bool {
		return platform != "" && platform != format.Platform && platform != format.Name
	})
	if len(formats) == 0 {
		severity := diagnostic.Invalid
		if all[0].Platform == "" {
			severity = diagnostic.Warning
		}
		c.Report(severity, "platform", "is %q, which does not go with the %s backend; remove it", platform, all[0].Name)
		formats = all
	}
	return formats[max(slices.IndexFunc(formats, c.hasFormat), 0)]
}
