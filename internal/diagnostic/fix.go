package diagnostic

import "fmt"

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
