// Package doctor reports what the machine offers the server, and how to mend what it lacks.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/nerite-server/nerite/internal/diagnostic"
	"github.com/nerite-server/nerite/internal/gpu"
	"github.com/nerite-server/nerite/internal/logging"
	"github.com/nerite-server/nerite/internal/memory"
	"github.com/nerite-server/nerite/internal/version"
)

// A Runtime is the ONNX backend.
type Runtime interface {
	// Diagnose tries the runtime and each provider, and reports which devices can serve.
	Diagnose() (facts []diagnostic.Fact, onCPU, onGPU bool)
	// CheckCUDA returns why a GPU cannot be used, and whether the runtime has the provider at all.
	CheckCUDA(trial bool) (installed bool, err error)
	// Cores returns how many the process may keep busy.
	Cores() int
}

// A Report is what `nerite doctor` prints.
type Report struct {
	Version string `json:"version"`
	// Device is the one that was asked for. ServesOn is where ONNX models would run, or "" if they would not.
	Device   string            `json:"device"`
	ServesOn string            `json:"serves_on"`
	Facts    []diagnostic.Fact `json:"checks"`
	// Packages has the version of each package in Python's environment.
	Packages map[string]string `json:"python_packages"`
}

// Examine makes the report for a value of --device and an interpreter, which may be "".
func Examine(ctx context.Context, onnx Runtime, device, python string) Report {
	providers, onCPU, onGPU := onnx.Diagnose()
	pythonFacts, packages := examinePython(ctx, python)
	r := Report{Version: version.Number, Device: device, Packages: packages, Facts: slices.Concat(providers, gpus(), pythonFacts, limits(onnx.Cores()))}
	switch {
	case onGPU && device != "cpu":
		r.ServesOn = "cuda"
	case onCPU && device != "cuda":
		r.ServesOn = "cpu"
	}
	return r
}

func ok(name, format string, args ...any) diagnostic.Fact {
	return diagnostic.Fact{Name: name, State: diagnostic.OK, Detail: fmt.Sprintf(format, args...)}
}

func gibibytes(bytes int64) string { return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30)) }

func gpus() []diagnostic.Fact {
	devices, err := gpu.Devices()
	if errors.Is(err, gpu.ErrUnusable) {
		return []diagnostic.Fact{diagnostic.Lacking("driver", diagnostic.Failed, err)}
	} else if err != nil {
		return []diagnostic.Fact{diagnostic.Lacking("driver", diagnostic.Absent, err)}
	}
	major, minor := gpu.DriverVersion()
	facts := []diagnostic.Fact{ok("driver", "supports CUDA %d.%d", major, minor)}
	for number, d := range devices {
		facts = append(facts, ok(fmt.Sprint("gpu ", number), "%s, compute capability %s, %s", d.Name, d.Capability, gibibytes(d.Bytes)))
	}
	if _, err := gpu.Collector(); err != nil {
		return append(facts, diagnostic.Fact{Name: "gpu metrics", State: diagnostic.Absent, Detail: err.Error(),
			Fix: "install the part of NVIDIA's driver that has `nvidia-smi`, or give the container the `utility` capability"})
	}
	return append(facts, ok("gpu metrics", "NVML answers"))
}

func limits(cores int) []diagnostic.Fact {
	facts := []diagnostic.Fact{ok("memory", "the system tells no limit"), ok("cpu", "may keep %d of %d cores busy", cores, runtime.NumCPU())}
	if limit := memory.ReadLimit(); limit.Bytes > 0 {
		facts[0] = ok("memory", "%s, %s", gibibytes(limit.Bytes), limit.Source())
	}
	return facts
}

// Print writes the report for a person.
func (r Report) Print(out io.Writer) {
	line := func(text string) string { return logging.Text(strings.Join(strings.Fields(text), " "), "") }
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintf(table, "Nerite %s\n\n", r.Version)
	for _, fact := range r.Facts {
		fmt.Fprintf(table, "%s\t%s\t%s\n", fact.State, fact.Name, line(fact.Detail))
		if fact.Fix != "" {
			fmt.Fprintf(table, "\t\tFix: %s\n", line(fact.Fix))
		}
	}
	verdict := map[string]string{"cuda": "run on the GPU", "cpu": "run on the CPU", "": "cannot be served"}[r.ServesOn]
	fmt.Fprintf(table, "\nWith --device=%s, ONNX models %s.\n", r.Device, verdict)
}
