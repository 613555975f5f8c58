package diagnostic

import (
	"errors"
	"fmt"
)

// A Fixable is a fault of the machine's set-up, together with what mends it.
type Fixable struct {
	Cause error
	// Fix is an instruction, with a command where there is one.
	Fix string
}

// WithFix returns a Fixable whose cause is made as fmt.Errorf makes it.
func WithFix(fix, format string, args ...any) error {
	return &Fixable{Cause: fmt.Errorf(format, args...), Fix: fix}
}

func (f *Fixable) Error() string { return fmt.Sprintf("%v; %s", f.Cause, f.Fix) }

func (f *Fixable) Unwrap() error { return f.Cause }

// A Fact is one thing that was found out about the machine.
type Fact struct {
	Name   string `json:"name"`
	State  State  `json:"state"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// State says whether the subject of a Fact works.
type State string

// The states. What is absent is not installed, which is a fault only for those who want it.
const (
	OK     State = "ok"
	Absent State = "absent"
	Failed State = "failed"
)

// Lacking returns the fact of something that does not work, with the fix that the error has.
func Lacking(name string, state State, err error) Fact {
	if fixable, ok := errors.AsType[*Fixable](err); ok {
		return Fact{Name: name, State: state, Detail: fixable.Cause.Error(), Fix: fixable.Fix}
	}
	return Fact{Name: name, State: state, Detail: err.Error()}
}
