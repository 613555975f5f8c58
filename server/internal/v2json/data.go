package v2json

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"

	"github.com/nerite-server/nerite/backend"
)

// A filler writes the elements of a flat or nested JSON array into a tensor.
type filler struct {
	*scanner
	tensor *backend.Tensor
	size   int
	count  int64
	limit  int64
}

// data reads a value into a tensor with a name and a type, and returns the number of elements.
// It stores at most limit of them, and allocates for no more than the text can hold.
func (s *scanner) data(t *backend.Tensor, limit int64) int64 {
	f := filler{scanner: s, tensor: t, size: t.Type.Size(), limit: min(limit, int64(len(s.text)-s.at+1)/2)}
	if f.size > 0 {
		t.Buffer = backend.NewBuffer(int(f.limit) * f.size)
		t.Data = t.Buffer.Bytes()[:0]
	}
	f.value()
	return f.count
}

func (f *filler) value() {
	if f.peek() != '[' {
		f.element()
		return
	}
	for ok := f.enter('[', ""); ok; ok = f.more(']') {
		if f.peek() == '[' {
			f.value()
		} else {
			f.element()
		}
	}
}

func (f *filler) element() {
	t, start := f.tensor, f.at
	if f.count++; f.count > f.limit {
		f.skip()
		return
	}
	var n number
	var bits uint64
	ok := false
	switch {
	case t.Type == backend.Bytes:
		if f.peek() == '"' {
			item := f.bytes("")
			t.Data = append(binary.LittleEndian.AppendUint32(t.Data, uint32(len(item))), item...)
			return
		}
	case t.Type == backend.Bool:
		if ok = f.word("true"); ok {
			bits = 1
		} else {
			ok = f.word("false")
		}
	case f.number(&n):
		bits, ok = n.bits(t.Type, f.size)
	}
	switch {
	case !ok:
		f.at = start
		f.failf("Unable to parse 'data' of input '%s': element %d begins %s; expected %s", t.Name, f.count-1, f.found(), expectation(t.Type))
	case f.size == 4:
		t.Data = binary.LittleEndian.AppendUint32(t.Data, uint32(bits))
	case f.size == 8:
		t.Data = binary.LittleEndian.AppendUint64(t.Data, bits)
	case f.size == 2:
		t.Data = binary.LittleEndian.AppendUint16(t.Data, uint16(bits))
	default:
		t.Data = append(t.Data, byte(bits))
	}
}

// bits returns the number as an element of a numeric type, or false if it is not one.
func (n *number) bits(kind backend.DataType, size int) (uint64, bool) {
	switch kind {
	case backend.FP32:
		value, ok := n.float32()
		return uint64(math.Float32bits(value)), ok
	case backend.FP64:
		value, ok := n.float64()
		return math.Float64bits(value), ok
	case backend.FP16:
		value, ok := n.float32()
		half := float16.Fromfloat32(value)
		return uint64(half.Bits()), ok && half.IsInf(0) == math.IsInf(float64(value), 0)
	case backend.BF16:
		value, ok := n.float32()
		bits := math.Float32bits(value)
		if !math.IsNaN(float64(value)) {
			bits += 0x7fff + bits>>16&1 // To the nearest, and ties to even.
		}
		return uint64(bits >> 16), ok && (bits>>16&0x7fff == 0x7f80) == math.IsInf(float64(value), 0)
	case backend.Int8, backend.Int16, backend.Int32, backend.Int64:
		value, ok := n.signed(8 * size)
		return uint64(value), ok
	}
	return n.unsigned(8 * size)
}

func expectation(kind backend.DataType) string {
	switch kind {
	case backend.Bytes:
		return "a string"
	case backend.Bool:
		return "true or false"
	case backend.FP16, backend.BF16, backend.FP32, backend.FP64:
		return "a number in the range of " + kind.String()
	}
	return "a whole number in the range of " + kind.String()
}
