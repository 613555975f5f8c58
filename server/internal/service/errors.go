package service

import (
	"net/http"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/nerite-server/nerite/backend"
)

var statuses = map[backend.Code]struct {
	http int
	grpc codes.Code
}{
	backend.Internal:         {http.StatusInternalServerError, codes.Internal},
	backend.Unknown:          {http.StatusBadRequest, codes.Unknown},
	backend.NotFound:         {http.StatusNotFound, codes.NotFound},
	backend.InvalidArgument:  {http.StatusBadRequest, codes.InvalidArgument},
	backend.Unavailable:      {http.StatusServiceUnavailable, codes.Unavailable},
	backend.Unsupported:      {http.StatusNotImplemented, codes.Unimplemented},
	backend.AlreadyExists:    {http.StatusBadRequest, codes.AlreadyExists},
	backend.Cancelled:        {http.StatusBadRequest, codes.Canceled},
	backend.DeadlineExceeded: {http.StatusRequestTimeout, codes.DeadlineExceeded},
	backend.TooLarge:         {http.StatusRequestEntityTooLarge, codes.ResourceExhausted},
	backend.Unauthenticated:  {http.StatusUnauthorized, codes.Unauthenticated},
	backend.PermissionDenied: {http.StatusForbidden, codes.PermissionDenied},
}

// Status returns an error's status in both protocols.
func Status(err error) (int, codes.Code) {
	status, ok := statuses[backend.CodeOf(err)]
	if !ok {
		status = statuses[backend.Internal]
	}
	return status.http, status.grpc
}

// Message returns an error's text, short enough for the header in which gRPC sends it. The middle
// of a long one is left out, since a traceback ends with its point.
func Message(err error) string {
	const limit = 2400 // Escaping can triple it, and clients take 8 KiB.
	text := Shorten(err.Error(), limit)
	if text == "" {
		return "the model failed without a message"
	}
	return ValidText(text)
}

// Shorten leaves out the middle of a text that is past the limit.
func Shorten(text string, limit int) string {
	if len(text) > limit {
		return text[:limit/2] + " […] " + text[len(text)-limit/2:]
	}
	return text
}

// ValidText makes a model's text fit for a protobuf string.
func ValidText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

func invalid(format string, args ...any) error {
	return backend.Errorf(backend.InvalidArgument, format, args...)
}

// ParseDataType returns the datatype of an input.
func ParseDataType(input, name string) (backend.DataType, error) {
	kind, ok := backend.ParseDataType(name)
	if !ok {
		return 0, invalid("invalid datatype %.40q for input '%s'; expected BOOL, BYTES, FP16, FP32, FP64, BF16, "+
			"or INT or UINT with 8, 16, 32 or 64", name, input)
	}
	return kind, nil
}
