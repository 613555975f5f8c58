package python

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/nerite-server/nerite/backend"
)

// fields is the part of a frame that is rarely needed, and so travels as JSON.
type fields struct {
	// Of requests and responses.
	Parameters       parameters                    `json:"parameters,omitempty"`
	OutputParameters map[string]backend.Parameters `json:"-"` // The worker sends none.
	Sequence         uint64                        `json:"sequence,omitempty"`
	SequenceText     string                        `json:"sequence_text,omitempty"`
	Timeout          uint64                        `json:"timeout,omitempty"` // In microseconds.
	Version          *int64                        `json:"version,omitempty"`
	Error            *failure                      `json:"error,omitempty"`

	// Of the server's calls, and of all replies.
	Method   string          `json:"method,omitempty"`
	Argument json.RawMessage `json:"argument,omitempty"`
	Result   json.RawMessage `json:"result,omitempty"`

	// Of the worker's calls.
	Model      string            `json:"model,omitempty"`
	Config     string            `json:"config,omitempty"`
	Dependents bool              `json:"dependents,omitempty"`
	Handle     uint64            `json:"handle,omitempty"`
	Name       string            `json:"name,omitempty"`
	Help       string            `json:"help,omitempty"`
	Kind       metricKind        `json:"kind,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
	Buckets    []float64         `json:"buckets,omitempty"`
}

// appendTo writes parameters by hand, because encoding/json refuses NaN and Python accepts it.
func (f *fields) appendTo(b []byte) []byte {
	rest := *f
	rest.Parameters = nil
	text := marshal(&rest)
	b = append(append(b, text[:len(text)-1]...), ',')
	if len(text) == len("{}") {
		b = b[:len(b)-1]
	}
	if len(f.Parameters) > 0 {
		b = append(f.Parameters.appendTo(append(b, `"parameters":`...)), ',')
	}
	if len(f.OutputParameters) > 0 {
		b = append(b, `"output_parameters":{`...)
		for name, each := range f.OutputParameters {
			b = append(parameters(each).appendTo(append(append(b, marshal(name)...), ':')), ',')
		}
		b = closeObject(b)
	}
	return closeObject(b)
}

func closeObject(b []byte) []byte { return append(bytes.TrimSuffix(b, []byte(",")), '}') }

// marshal is for values that JSON can always hold.
func marshal(value any) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return text
}

func (f *fields) version() int64 {
	if f.Version == nil {
		return backend.Latest
	}
	return *f.Version
}

// parameters keep their types through JSON: a float always has a point or an exponent.
type parameters backend.Parameters

func (p parameters) appendTo(b []byte) []byte {
	b = append(b, '{')
	for key, value := range p {
		b = append(append(b, marshal(key)...), ':')
		switch value := value.(type) {
		case float64:
			b = append(b, formatFloat(value)...)
		case backend.JSON:
			b = append(b, value...)
		default:
			b = append(b, marshal(value)...)
		}
		b = append(b, ',')
	}
	return closeObject(b)
}

// formatFloat spells a number as Python's json module does.
func formatFloat(number float64) string {
	text := strconv.FormatFloat(number, 'g', -1, 64)
	switch {
	case math.IsInf(number, 0):
		return strings.TrimPrefix(text, "+") + "inity"
	case math.IsNaN(number) || strings.ContainsAny(text, ".e"):
		return text
	}
	return text + ".0"
}

func (p *parameters) UnmarshalJSON(text []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode((*backend.Parameters)(p)); err != nil {
		return err
	}
	for key, value := range *p {
		var err error
		switch value := value.(type) {
		case bool, string:
		case json.Number:
			(*p)[key], err = parseNumber(value)
		case map[string]any, []any:
			(*p)[key] = backend.JSON(marshal(value))
		default:
			err = errors.New("expected a bool, a number or a string")
		}
		if err != nil {
			return fmt.Errorf("parameter %q: %w", key, err)
		}
	}
	return nil
}

func parseNumber(number json.Number) (any, error) {
	if strings.ContainsAny(number.String(), ".eE") {
		return number.Float64()
	}
	if signed, err := number.Int64(); err == nil {
		return signed, nil
	}
	return strconv.ParseUint(number.String(), 10, 64)
}

// A failure is an error with Triton's code, which is an index of tritonCodes.
type failure struct {
	Message string `json:"message"`
	Code    uint   `json:"code"`
}

var tritonCodes = []backend.Code{
	backend.Unknown, backend.Internal, backend.NotFound, backend.InvalidArgument,
	backend.Unavailable, backend.Unsupported, backend.AlreadyExists, backend.Cancelled,
}

func failureOf(err error) *failure {
	if err == nil {
		return nil
	}
	code := backend.CodeOf(err)
	switch code {
	case backend.DeadlineExceeded:
		code = backend.Unavailable
	case backend.TooLarge:
		code = backend.InvalidArgument
	}
	return &failure{err.Error(), uint(max(slices.Index(tritonCodes, code), 0))}
}

func (f *failure) err() error {
	if f == nil {
		return nil
	}
	code := backend.Unknown
	if f.Code < uint(len(tritonCodes)) {
		code = tritonCodes[f.Code]
	}
	return backend.Errorf(code, "%s", f.Message)
}
