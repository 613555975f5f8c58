package main

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/nerite-server/nerite/internal/diagnostic"
	"github.com/nerite-server/nerite/internal/logging"
	"github.com/nerite-server/nerite/repository"
)

// A report is what check prints. Each verdict is ok, unsupported or invalid.
type report struct {
	Verdict string        `json:"verdict"`
	Models  []modelReport `json:"models"`
}

type modelReport struct {
	Name     string               `json:"name"`
	Path     string               `json:"path"`
	Verdict  string               `json:"verdict"`
	Problems []diagnostic.Problem `json:"problems"`
}

var verdicts = map[diagnostic.Severity]string{"": "ok", diagnostic.Warning: "ok", diagnostic.Unsupported: "unsupported", diagnostic.Invalid: "invalid"}

func newReport(findings []*repository.Finding) (r report) {
	var all repository.Finding
	for _, f := range findings {
		r.Models = append(r.Models, modelReport{f.Name, f.Path, verdicts[f.Worst()], append([]diagnostic.Problem{}, f.Problems...)})
		all.Problems = append(all.Problems, f.Problems...)
	}
	r.Verdict = verdicts[all.Worst()]
	return r
}

func (r report) exit() error {
	return map[string]error{"invalid": exitStatus(1), "unsupported": exitStatus(3)}[r.Verdict]
}

func (r report) print(out io.Writer) {
	gap := ""
	for _, m := range r.Models {
		if printProblems(out, m.Problems); len(m.Problems) > 0 {
			gap = "\n"
		}
	}
	fmt.Fprint(out, gap)
	for _, m := range r.Models {
		fmt.Fprintf(out, "%-12s %s%s\n", m.Verdict, cell(m.Name), m.needs())
	}
}

// needs names the Python packages that must be installed first, if there are any.
func (m modelReport) needs() string {
	var packages []string
	for _, p := range m.Problems {
		if p.Package != "" && !slices.Contains(packages, p.Package) {
			packages = append(packages, p.Package)
		}
	}
	if packages == nil {
		return ""
	}
	return " (needs " + strings.Join(packages, ", ") + ")"
}

// printProblems writes them as compilers do, so that editors can jump to them.
func printProblems(out io.Writer, problems []diagnostic.Problem) {
	for _, p := range problems {
		if p.Field != "" {
			p.Message = p.Field + ": " + p.Message
		}
		p.Field = string(p.Severity)
		fmt.Fprintln(out, logging.Text(p.Error(), "    "))
	}
}

func printJSON(out io.Writer, value any) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
