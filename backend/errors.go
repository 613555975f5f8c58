package backend

import (
	"context"
	"errors"
	"fmt"

	"github.com/nerite-server/nerite/internal/budget"
)

// Code is the kind of an error, which decides its HTTP and gRPC status.
type Code int

// The kinds of error. One that has no Code is Internal.
const (
	Internal Code = iota
	Unknown
	NotFound
	InvalidArgument
	Unavailable
	Unsupported
	AlreadyExists
	Cancelled
	DeadlineExceeded
	TooLarge
	Unauthenticated
	PermissionDenied
)

type codedError struct {
	error
	code Code
}

func (e codedError) Unwrap() error { return e.error }

// Errorf is fmt.Errorf for an error of the given kind.
func Errorf(code Code, format string, args ...any) error {
	return codedError{fmt.Errorf(format, args...), code}
}

// CodeOf returns the kind of the outermost error in err's chain that has one.
func CodeOf(err error) Code {
	if coded, ok := errors.AsType[codedError](err); ok {
		return coded.code
	}
	switch {
	case errors.Is(err, context.Canceled):
		return Cancelled
	case errors.Is(err, context.DeadlineExceeded):
		return DeadlineExceeded
	case errors.Is(err, budget.ErrFull):
		return Unavailable
	case errors.Is(err, budget.ErrTooLarge):
		return TooLarge
	}
	return Internal
}

// A ConfigError blames a field of a model's config. When Open or Initialize returns one, alone
// or in errors.Join, the server adds the file and the line.
type ConfigError struct {
	// Field is a path such as `max_batch_size`, `input[0].dims` or `parameters[key]`.
	Field string
	// Message says what is wrong and what to write instead.
	Message string
	// Unsupported marks a config that is valid for Triton but needs something that Nerite lacks.
	Unsupported bool
}

func (e *ConfigError) Error() string { return e.Field + ": " + e.Message }
