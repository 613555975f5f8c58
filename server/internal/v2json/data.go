package v2json

import (
	"encoding/binary"
	"math"
	"slices"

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
	// objects lets an object stand for a string, as its JSON.
	objects bool
}

// data reads a value into a tensor with a name and a type, and returns the number of elements.
// It stores at most limit of them, and allocates for no more than the text can hold.
func (s *scanner) data(t *backend.Tensor, limit int64, objects bool) int64 {
	f := filler{scanner: s, tensor: t, size: t.Type.Size(), limit: min(limit, int64(len(s.text)-s.at+1)/2), objects: objects}
	if f.size > 0 && s.reserve(int(f.limit)*f.size) {
		t.Buffer = backend.NewBuffer(int(f.limit) * f.size)
		t.Data = t.Buffer.Bytes()[:0]
	}
	f.value()
	return f.count
}

func (f *filler) value() {
	if f.peek() != '[' {
		f.irregular = true
		f.element()
		return
	}
	for ok := f.enter('[', ""); ok; ok = f.more(']') {
		if f.peek() == '[' {
			f.irregular = true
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
			f.store(f.bytes(""))
			return
		}
		if f.objects && f.peek() == '{' {
			f.store(f.raw())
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
	case f.word("null"): // MLServer's codecs and JavaScript write NaN like this. No integer type takes it.
		n, f.irregular = number{text: []byte("NaN")}, true
		bits, ok = n.bits(t.Type, f.size)
	}
	switch {
	case !ok:
		f.refuse(start, &n)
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

func (f *filler) store(item []byte) {
	if !f.reserve(4) { // The item's bytes were reserved as it was read.
		return
	}
	data := f.tensor.Data
	if size := 4 + len(item); size > cap(data)-len(data) {
		data = slices.Grow(data, max(size, len(data))) // Append's smaller steps leave four times the size as garbage.
	}
	f.tensor.Data = append(binary.LittleEndian.AppendUint32(data, uint32(len(item))), item...)
}

// refuse fails at the element that begins at start. If that is a number, it is n.
func (f *filler) refuse(start int, n *number) {
	kind := f.tensor.Type
	phrase, expected, rightKind := "non-unsigned-integer as unsigned-integer", "a whole number in the range of "+kind.String(), n.whole && !n.negative
	switch kind {
	case backend.Bytes:
		phrase, expected = "non-string as string", "a string"
	case backend.Bool:
		phrase, expected = "non-boolean as boolean", "true or false"
	case backend.FP16, backend.BF16, backend.FP32, backend.FP64:
		phrase, expected, rightKind = "non-number as double", "a number in the range of "+kind.String(), n.text != nil
	case backend.Int8, backend.Int16, backend.Int32, backend.Int64:
		phrase, rightKind = "non-signed-integer as signed-integer", n.whole
	}
	if phrase = "attempt to access JSON " + phrase; rightKind {
		phrase = "a number is out of range"
	}
	f.at, f.irregular = start, true
	f.failf("Unable to parse 'data': %s, in input '%s': element %d begins %s; expected %s", phrase, f.tensor.Name, f.count-1, f.found(), expected)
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
