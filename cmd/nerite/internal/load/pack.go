package load

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"strconv"

	"github.com/x448/float16"

	"github.com/nerite-server/nerite/backend"
)

// pack returns a tensor's elements as gRPC carries them.
func (t Tensor) pack() ([]byte, error) {
	kind, ok := backend.ParseDataType(t.Datatype)
	if !ok {
		return nil, fmt.Errorf("input %q has the datatype %q; expected one of the protocol's, such as FP32", t.Name, t.Datatype)
	}
	elements := flatten(nil, t.Data)
	if count, ok := backend.Elements(t.Shape); !ok || count != int64(len(elements)) {
		return nil, fmt.Errorf("input %q has %d elements, which do not fill its shape %v", t.Name, len(elements), t.Shape)
	}
	var data []byte
	for _, element := range elements {
		if text, ok := element.(string); ok && kind == backend.Bytes {
			data = append(binary.LittleEndian.AppendUint32(data, uint32(len(text))), text...)
		} else if bits, ok := bitsOf(element, kind); ok {
			data = binary.LittleEndian.AppendUint64(data, bits)[:len(data)+kind.Size()]
		} else {
			return nil, fmt.Errorf("input %q has the element %#v, which is not %s", t.Name, element, t.Datatype)
		}
	}
	return data, nil
}

func flatten(flat, nested []any) []any {
	for _, element := range nested {
		if list, ok := element.([]any); ok {
			flat = flatten(flat, list)
		} else {
			flat = append(flat, element)
		}
	}
	return flat
}

func bitsOf(element any, kind backend.DataType) (uint64, bool) {
	number, _ := element.(json.Number)
	switch kind {
	case backend.Bool:
		on, ok := element.(bool)
		if on {
			return 1, true
		}
		return 0, ok
	case backend.Uint8, backend.Uint16, backend.Uint32, backend.Uint64:
		value, err := strconv.ParseUint(number.String(), 10, 8*kind.Size())
		return value, err == nil
	case backend.Int8, backend.Int16, backend.Int32, backend.Int64:
		value, err := strconv.ParseInt(number.String(), 10, 8*kind.Size())
		return uint64(value), err == nil
	}
	value, err := number.Float64()
	switch kind {
	case backend.FP16:
		return uint64(float16.Fromfloat32(float32(value))), err == nil
	case backend.BF16:
		return uint64(math.Float32bits(float32(value)) >> 16), err == nil
	case backend.FP32:
		return uint64(math.Float32bits(float32(value))), err == nil
	}
	return math.Float64bits(value), err == nil && kind == backend.FP64
}
