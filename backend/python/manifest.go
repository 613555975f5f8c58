package python

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/textfile"
)

const manifestFile = "backend.json"

// A manifest is what the server must know of a Python-based backend without running it. It is
// optional, and docs/backends.md describes each field.
type manifest struct {
	Formats []struct{ Platform, File string }
	Merge   bool
	CPUOnly bool `json:"cpu_only"`
	// Parameters gives the type of each config parameter. If it is nil, the backend takes any.
	Parameters map[string]string
	// Outputs names all that the backend can give. If it is nil, that depends on the model.
	Outputs  []string
	Settings []string
}

// readManifest takes an absolute path, or the relative one of a shipped backend.
func readManifest(file string) (m manifest, err error) {
	var text string
	if filepath.IsAbs(file) {
		text, err = textfile.Read(file)
	} else {
		var data []byte
		data, err = sources.ReadFile(path.Join("worker", filepath.ToSlash(file)))
		text = string(data)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return m, nil
	}
	if err == nil {
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.DisallowUnknownFields()
		err = decoder.Decode(&m)
	}
	if err != nil {
		return manifest{}, fmt.Errorf("%s: %w", file, err)
	}
	return m, nil
}

// check compares a config with the manifest. It warns of parameters that have no effect.
func (m *manifest) check(name string, spec backend.Spec) (errs []error) {
	parameters := spec.Config.GetParameters()
	for _, key := range slices.Sorted(maps.Keys(parameters)) {
		kind, known := m.Parameters[key]
		switch {
		case m.Parameters == nil || slices.Contains(workerParameters, key):
		case !known:
			spec.Log.Warn(fmt.Sprintf("the parameter %q has no effect on the %s backend", key, name))
		default:
			if err := checkValue(kind, parameters[key].GetStringValue()); err != nil {
				errs = append(errs, parameterError(key, err))
			}
		}
	}
	for i, output := range spec.Config.GetOutput() {
		if m.Outputs != nil && !slices.Contains(m.Outputs, output.GetName()) {
			errs = append(errs, &backend.ConfigError{
				Field: fmt.Sprintf("output[%d].name", i), Unsupported: true,
				Message: fmt.Sprintf("the %s backend gives only %s here; remove %q, or compute it in a Python model",
					name, strings.Join(m.Outputs, ", "), output.GetName()),
			})
		}
	}
	return errs
}

var booleans = []string{"true", "false", "on", "off", "yes", "no", "1", "0"}

// checkValue tests a parameter against its type, which is one of the words below or a list of
// choices such as "fast|exact".
func checkValue(kind, value string) error {
	var err error
	expected, trimmed := "", strings.TrimSpace(value)
	switch choices := strings.Split(kind, "|"); kind {
	case "string":
	case "bool":
		if !slices.Contains(booleans, strings.ToLower(trimmed)) {
			expected = `"true" or "false"`
		}
	case "int":
		if _, err = strconv.ParseInt(trimmed, 10, 64); err != nil {
			expected = "a whole number"
		}
	case "float":
		if _, err = strconv.ParseFloat(trimmed, 64); err != nil {
			expected = "a number"
		}
	default:
		if !slices.Contains(choices, trimmed) {
			expected = "one of " + strings.Join(choices, ", ")
		}
	}
	if expected != "" {
		return fmt.Errorf("it is %q; expected %s", value, expected)
	}
	return nil
}
