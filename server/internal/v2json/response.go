package v2json

import (
	"encoding/binary"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/server/internal/service"
)

const binaryParameter = "binary_data"

// AppendInfer appends the JSON of an inference response, and returns the binary outputs that are to follow it.
// Unless spill is nil, it gets the start of the text piece by piece, and only the rest is returned. It
// gets nothing if there is an error.
func AppendInfer(b []byte, c *service.Call, response *backend.Response, spill func([]byte)) (_ []byte, tail [][]byte, err error) {
	for i := range response.Outputs {
		if t := &response.Outputs[i]; !isBinary(c, t) {
			if err := checkText(t); err != nil {
				return b, nil, err
			}
		}
	}
	b = appendIdentity(b, c)
	if len(response.Parameters) > 0 {
		b = append(appendParameters(append(b, `,"parameters":{`...), response.Parameters), '}')
	}
	b = append(b, `,"outputs":[`...)
	for i := range response.Outputs {
		t := &response.Outputs[i]
		b = appendString(append(comma(b), `{"name":`...), t.Name)
		b = append(append(append(b, `,"datatype":"`...), t.Type.String()...), `","shape":[`...)
		b = append(appendSigned(b, t.Shape), ']')
		binary := isBinary(c, t)
		if binary || len(t.Parameters) > 0 {
			if b = appendParameters(append(b, `,"parameters":{`...), t.Parameters); binary {
				b = strconv.AppendInt(append(comma(b), `"`+binarySizeParameter+`":`...), int64(len(t.Data)), 10)
				tail = append(tail, t.Data)
			}
			b = append(b, '}')
		}
		if !binary && !c.IsPlaced(t.Name) {
			b = append(appendData(append(b, `,"data":[`...), t, c.Bound != nil && IsMLServer(c.Bound.Config), spill), ']')
		}
		b = append(b, '}')
	}
	return append(b, "]}"...), tail, nil
}

func isBinary(c *service.Call, t *backend.Tensor) bool {
	binary, stated := c.OutputParameters[t.Name][binaryParameter].(bool)
	return (binary || !stated && c.BinaryOutput) && !c.IsPlaced(t.Name)
}

// Measure returns about the most memory that a response's data takes as JSON, and whether any is binary.
func Measure(c *service.Call, response *backend.Response) (text int64, hasBinary bool) {
	const expansion = 6 // As for "false,", or for a control character in a string.
	for i := range response.Outputs {
		if t := &response.Outputs[i]; isBinary(c, t) {
			hasBinary = true
		} else {
			text += expansion * int64(len(t.Data))
		}
	}
	return text, hasBinary
}

// pieces yields a valid tensor's data in parts of whole elements, each of about 16 KiB.
func pieces(t *backend.Tensor) iter.Seq[*backend.Tensor] {
	const size = 16 << 10
	return func(yield func(*backend.Tensor) bool) {
		piece := backend.Tensor{Type: t.Type}
		for rest := t.Data; len(rest) > 0; {
			end := min(size, len(rest))
			if t.Type == backend.Bytes && len(rest) > size {
				for end = 0; end < size && end+4 <= len(rest); {
					end += 4 + int(binary.LittleEndian.Uint32(rest[end:]))
				}
				end = min(end, len(rest))
			}
			if piece.Data, rest = rest[:end], rest[end:]; !yield(&piece) {
				return
			}
		}
	}
}

func appendData(b []byte, t *backend.Tensor, withNulls bool, spill func([]byte)) []byte {
	for piece := range pieces(t) {
		if withNulls {
			b = appendNulls(b, piece)
		} else {
			b = appendElements(b, piece)
		}
		if last := len(b) - 1; spill != nil { // The last byte stays, since it decides on the next comma.
			spill(b[:last])
			b = append(b[:0], b[last])
		}
	}
	return b
}

func checkText(t *backend.Tensor) error {
	if t.Type != backend.Bytes {
		return nil
	}
	before := 0
	for piece := range pieces(t) {
		items := piece.Strings()
		if i := slices.IndexFunc(items, func(item []byte) bool { return !utf8.Valid(item) }); i >= 0 {
			return backend.Errorf(backend.InvalidArgument, "element %d of output '%s' is not UTF-8, so JSON cannot hold it; "+
				`ask for it with "parameters": {"binary_data": true}`, before+i, t.Name)
		}
		before += len(items)
	}
	return nil
}

// appendIdentity opens a response's object.
func appendIdentity(b []byte, c *service.Call) []byte {
	if b = append(b, '{'); c.ID != "" {
		b = append(appendString(append(b, `"id":`...), c.ID), ',')
	}
	b = appendString(append(b, `"model_name":`...), c.Model)
	return appendString(append(b, `,"model_version":`...), c.Version)
}

// comma parts a member from the one before it, if there is one.
func comma(b []byte) []byte {
	if last := b[len(b)-1]; last == '[' || last == '{' || last == ':' {
		return b
	}
	return append(b, ',')
}

func appendParameters(b []byte, parameters backend.Parameters) []byte {
	if len(parameters) == 0 {
		return b
	}
	for _, key := range slices.Sorted(maps.Keys(parameters)) {
		b = append(appendString(comma(b), key), ':')
		switch value := parameters[key].(type) {
		case bool, int64, uint64:
			b = fmt.Append(b, value)
		case backend.JSON:
			b = append(b, value...)
		case float64:
			if b = appendFloat(b, value, 64); value == math.Trunc(value) && value != 0 && math.Abs(value) < 1e21 {
				b = append(b, ".0"...) // Or it would be read as an integer.
			}
		default:
			b = appendString(b, fmt.Sprint(value))
		}
	}
	return b
}

// appendString replaces what is not UTF-8.
func appendString[S string | []byte](b []byte, text S) []byte {
	b = append(slices.Grow(b, len(text)+len(`""`)), '"')
	for _, r := range string(text) {
		switch {
		case r == '"' || r == '\\':
			b = append(b, '\\', byte(r))
		case r == '\n':
			b = append(b, `\n`...)
		case r < ' ':
			b = fmt.Appendf(b, `\u%04x`, r)
		default:
			b = utf8.AppendRune(b, r)
		}
	}
	return append(b, '"')
}

func appendFloat(b []byte, value float64, bits int) []byte {
	switch size := math.Abs(value); {
	case size >= 1e-4 && size < 1e21:
		return strconv.AppendFloat(b, value, 'f', -1, bits)
	case math.IsInf(value, 1):
		return append(b, "Infinity"...)
	case math.IsInf(value, -1):
		return append(b, "-Infinity"...)
	case size == 0:
		return strconv.AppendFloat(b, value, 'f', 1, bits) // "-0" would lose its sign.
	}
	return strconv.AppendFloat(b, value, 'e', -1, bits)
}

// appendElements writes a tensor's elements with commas between them.
func appendElements(b []byte, t *backend.Tensor) []byte {
	switch t.Type {
	case backend.Bool:
		for _, value := range t.Data {
			b = strconv.AppendBool(comma(b), value != 0)
		}
	case backend.Uint8:
		b = appendUnsigned(b, t.Data)
	case backend.Uint16:
		b = appendUnsigned(b, backend.Values[uint16](t))
	case backend.Uint32:
		b = appendUnsigned(b, backend.Values[uint32](t))
	case backend.Uint64:
		b = appendUnsigned(b, backend.Values[uint64](t))
	case backend.Int8:
		b = appendSigned(b, backend.Values[int8](t))
	case backend.Int16:
		b = appendSigned(b, backend.Values[int16](t))
	case backend.Int32:
		b = appendSigned(b, backend.Values[int32](t))
	case backend.Int64:
		b = appendSigned(b, backend.Values[int64](t))
	case backend.FP16, backend.BF16, backend.FP32:
		for _, value := range service.Float32s(t) {
			b = appendFloat32(comma(b), value)
		}
	case backend.FP64:
		for _, value := range backend.Values[float64](t) {
			b = appendFloat(comma(b), value, 64)
		}
	case backend.Bytes:
		for _, item := range t.Strings() {
			b = appendString(comma(b), item)
		}
	}
	return b
}

func appendSigned[T int8 | int16 | int32 | int64](b []byte, values []T) []byte {
	for _, value := range values {
		b = strconv.AppendInt(comma(b), int64(value), 10)
	}
	return b
}

func appendUnsigned[T uint8 | uint16 | uint32 | uint64](b []byte, values []T) []byte {
	for _, value := range values {
		b = strconv.AppendUint(comma(b), uint64(value), 10)
	}
	return b
}

// AppendError appends the body of a failed call. A message can quote the caller, so a huge one is shortened.
func AppendError(b []byte, err error) []byte {
	return append(appendString(append(b, `{"error":`...), service.Shorten(err.Error(), 64<<10)), '}')
}
