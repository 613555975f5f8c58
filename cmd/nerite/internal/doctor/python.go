package doctor

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nerite-server/nerite/internal/diagnostic"
)

//go:embed describe.py
var describe string

// notable matches the packages that bear on serving. The JSON report has all of them.
var notable = regexp.MustCompile(`^(numpy|onnxruntime|nvidia-(cudnn|cuda-runtime)|tensorrt|torch$|tensorflow|treelite|tokenizers|mlserver$)`)

func examinePython(ctx context.Context, python string) ([]diagnostic.Fact, map[string]string) {
	found := struct {
		Version []int
		// NumPy is why that cannot be imported, if it cannot.
		NumPy    string
		Packages map[string]string
	}{Packages: map[string]string{}}
	lacking := func(state diagnostic.State, detail string) ([]diagnostic.Fact, map[string]string) {
		return []diagnostic.Fact{{Name: "python", State: state, Detail: detail, Fix: "name a Python of 3.10 or later with --python"}}, found.Packages
	}
	if python == "" {
		return lacking(diagnostic.Absent, "none was found; only Python models need it")
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	output, err := exec.CommandContext(ctx, python, "-c", describe).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%w: %s", err, exit.Stderr)
	} else if err == nil {
		// The environment's start-up hooks may print before it.
		lines := strings.Split(strings.TrimSpace(string(output)), "\n")
		err = json.Unmarshal([]byte(lines[len(lines)-1]), &found)
	}
	if err != nil || len(found.Version) != 3 {
		return lacking(diagnostic.Failed, fmt.Sprintf("%s does not run: %v", python, err))
	}
	interpreter := ok("python", "%d.%d.%d at %s", found.Version[0], found.Version[1], found.Version[2], python)
	if slices.Compare(found.Version, []int{3, 10}) < 0 {
		return lacking(diagnostic.Failed, interpreter.Detail+" is too old")
	}
	var names []string
	for _, name := range slices.Sorted(maps.Keys(found.Packages)) {
		if notable.MatchString(name) {
			names = append(names, name+" "+found.Packages[name])
		}
	}
	packages := ok("packages", "%s (of %d in all)", strings.Join(names, ", "), len(found.Packages))
	if found.NumPy != "" {
		packages.State, packages.Detail = diagnostic.Failed, "Python models need NumPy: "+found.NumPy
		packages.Fix = fmt.Sprintf("run `%s -m pip install numpy`", python)
	}
	return []diagnostic.Fact{interpreter, packages}, found.Packages
}
