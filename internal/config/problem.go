package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/nerite-server/nerite/backend"
)

// Severity says what a problem means for loading the model.
type Severity string

// The severities, from the mildest.
const (
	// Warning: the model loads, but differs from Triton in speed or placement.
	Warning Severity = "warning"
	// Unsupported: Triton would load the model, but it needs something that Nerite lacks.
	Unsupported Severity = "unsupported"
	// Invalid: the model is wrong.
	Invalid Severity = "error"
)

// A Problem is something wrong with a model, and what to do about it.
type Problem struct {
	Severity Severity `json:"severity"`
	File     string   `json:"file"`
	Line     int      `json:"line,omitempty"`
	Field    string   `json:"field,omitempty"`
	Message  string   `json:"message"`
}

func (p Problem) Error() string {
	var text strings.Builder
	if text.WriteString(p.File); p.Line > 0 {
		fmt.Fprintf(&text, ":%d", p.Line)
	}
	for _, part := range []string{p.Field, p.Message} {
		if part != "" && text.Len() > 0 {
			text.WriteString(": ")
		}
		text.WriteString(part)
	}
	return text.String()
}

// Refusal joins the problems that stop a model from loading, and is nil if there is none.
func Refusal(problems []Problem) error {
	var errs []error
	for _, problem := range problems {
		if problem.Severity != Warning {
			errs = append(errs, problem)
		}
	}
	return errors.Join(errs...)
}

// Explain turns a backend's error into problems, with lines for those that blame a field.
func (f *File) Explain(err error) []Problem {
	if err == nil {
		return nil
	}
	if joined, ok := errors.AsType[joinedError](err); ok && blamesConfig(err) {
		var problems []Problem
		for _, each := range joined.Unwrap() {
			problems = append(problems, f.Explain(each)...)
		}
		return problems
	}
	if problem, ok := errors.AsType[Problem](err); ok {
		return []Problem{problem}
	}
	if blame, ok := errors.AsType[*backend.ConfigError](err); ok {
		severity := Invalid
		if blame.Unsupported {
			severity = Unsupported
		}
		return []Problem{f.Problem(severity, blame.Field, "%s", blame.Message)}
	}
	if backend.CodeOf(err) == backend.Unsupported {
		return []Problem{{Severity: Unsupported, Message: err.Error()}}
	}
	return []Problem{{Severity: Invalid, Message: err.Error()}}
}

type joinedError interface {
	error
	Unwrap() []error
}

func blamesConfig(err error) bool {
	_, field := errors.AsType[*backend.ConfigError](err)
	_, problem := errors.AsType[Problem](err)
	return field || problem
}

// Problem returns a problem with a field, such as input[0].dims, at the line where it is written.
func (f *File) Problem(severity Severity, field, format string, args ...any) Problem {
	return Problem{severity, f.Path, locate(f.text, field), field, fmt.Sprintf(format, args...)}
}

var mentioned = regexp.MustCompile(`"[^"]+"|^[a-z_]+(?:\.[a-z_]+|\[\d+\])+`)

// Warning turns a backend's log entry into a problem, at the line of the field that it starts
// with or of the first word that it quotes.
func (f *File) Warning(message string) Problem {
	problem := Problem{Severity: Warning, File: f.Path, Message: message}
	word := mentioned.FindString(message)
	if before, _, found := strings.Cut(f.text, word); found && strings.HasPrefix(word, `"`) {
		problem.Line = 1 + strings.Count(before, "\n")
	} else if word != "" {
		problem.Line = locate(f.text, word)
	}
	return problem
}
