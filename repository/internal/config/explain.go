package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/diagnostic"
)

// Explain turns a backend's error into problems, with lines for those that blame a field.
func (f *File) Explain(err error) []diagnostic.Problem {
	if err == nil {
		return nil
	}
	if joined, ok := errors.AsType[joinedError](err); ok && blamesConfig(err) {
		var problems []diagnostic.Problem
		for _, each := range joined.Unwrap() {
			problems = append(problems, f.Explain(each)...)
		}
		return problems
	}
	if located, ok := errors.AsType[diagnostic.Problem](err); ok {
		return []diagnostic.Problem{located}
	}
	if blame, ok := errors.AsType[*backend.ConfigError](err); ok {
		severity := diagnostic.Invalid
		if blame.Unsupported {
			severity = diagnostic.Unsupported
		}
		return []diagnostic.Problem{f.Problem(severity, blame.Field, "%s", blame.Message)}
	}
	if backend.CodeOf(err) == backend.Unsupported {
		return []diagnostic.Problem{{Severity: diagnostic.Unsupported, Message: err.Error()}}
	}
	return []diagnostic.Problem{{Severity: diagnostic.Invalid, Message: err.Error()}}
}

type joinedError interface {
	error
	Unwrap() []error
}

func blamesConfig(err error) bool {
	_, field := errors.AsType[*backend.ConfigError](err)
	_, located := errors.AsType[diagnostic.Problem](err)
	return field || located
}

// Problem returns a problem with a field, such as input[0].dims, at the line where it is written.
func (f *File) Problem(severity diagnostic.Severity, field, format string, args ...any) diagnostic.Problem {
	return diagnostic.Problem{Severity: severity, File: f.Path, Line: locate(f.text, field), Field: field, Message: fmt.Sprintf(format, args...)}
}

var mentioned = regexp.MustCompile(`"[^"]+"|^[a-z_]+(?:\.[a-z_]+|\[\d+\])+`)

// Warning turns a backend's log entry into a problem, at the line of the field that it starts
// with or of the first word that it quotes.
func (f *File) Warning(message string) diagnostic.Problem {
	warning := diagnostic.Problem{Severity: diagnostic.Warning, File: f.Path, Message: message}
	word := mentioned.FindString(message)
	if before, _, found := strings.Cut(f.text, word); found && strings.HasPrefix(word, `"`) {
		warning.Line = 1 + strings.Count(before, "\n")
	} else if word != "" {
		warning.Line = locate(f.text, word)
	}
	return warning
}
