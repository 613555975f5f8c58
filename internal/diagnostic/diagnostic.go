// Package diagnostic describes what is wrong with a model, by file, line and field.
package diagnostic

import (
	"errors"
	"fmt"
	"strings"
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
	// Package names the Python package whose absence is the problem.
	Package string `json:"-"`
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
