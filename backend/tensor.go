package backend

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"
	"unsafe"
)

// A Tensor is a named array. Its bytes never change once it is passed on.
type Tensor struct {
	Name       string
	Type       DataType
	Shape      []int64
	Parameters Parameters
	// Data is little-endian and row-major. Each BYTES element follows its length in four bytes.
	Data []byte
	// Buffer owns Data, or is nil when the garbage collector does.
	Buffer *Buffer
}

// Retain keeps the tensors' bytes valid until a matching Release.
func Retain(tensors []Tensor) {
	for i := range tensors {
		tensors[i].Buffer.Retain()
	}
}

// Release gives up one hold on each tensor's bytes.
func Release(tensors []Tensor) {
	for i := range tensors {
		tensors[i].Buffer.Release()
	}
}

// Elements returns how many elements a shape has. It reports false for a negative dimension, and
// for a count whose size in bytes could overflow.
func Elements(shape []int64) (int64, bool) {
	count, empty := uint64(1), false
	for _, dim := range shape {
		if dim == 0 {
			empty = true
			continue
		}
		high, low := bits.Mul64(count, uint64(dim))
		if dim < 0 || high != 0 || low > math.MaxInt64/8 {
			return 0, false
		}
		count = low
	}
	if empty {
		return 0, true
	}
	return int64(count), true
}

// Element is the Go type of a tensor's elements. FP16 and BF16 are read as their bits, in uint16.
type Element interface {
	bool | uint8 | uint16 | uint32 | uint64 | int8 | int16 | int32 | int64 | float32 | float64
}

// NewTensor returns a tensor that shares its memory with values.
func NewTensor[T Element](name string, shape []int64, values []T) Tensor {
	var zero T
	data := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(zero)))
	return Tensor{Name: name, Type: typeOf(zero), Shape: shape, Data: data}
}

// Zeros returns a tensor of zeros or of empty strings. The shape must be valid.
func Zeros(name string, kind DataType, shape []int64) Tensor {
	count, _ := Elements(shape)
	size := kind.Size()
	if kind == Bytes {
		size = 4
	}
	return Tensor{Name: name, Type: kind, Shape: shape, Data: make([]byte, count*int64(size))}
}

// Values returns a tensor's elements as T, which must be of their size. The result is read-only
// and lives as long as the tensor.
func Values[T Element](t *Tensor) []T {
	var zero T
	size := int(unsafe.Sizeof(zero))
	if size != t.Type.Size() {
		panic("backend: tensor " + t.Name + " of type " + t.Type.String() + " read as " + typeOf(zero).String())
	}
	start := unsafe.Pointer(unsafe.SliceData(t.Data))
	if uintptr(start)%uintptr(size) == 0 {
		return unsafe.Slice((*T)(start), len(t.Data)/size)
	}
	values := make([]T, len(t.Data)/size)
	copy(NewTensor("", nil, values).Data, t.Data)
	return values
}

// NewStrings returns a BYTES tensor with a copy of the items.
func NewStrings[S string | []byte](name string, shape []int64, items []S) Tensor {
	size := 4 * len(items)
	for _, item := range items {
		size += len(item)
	}
	data := make([]byte, 0, size)
	for _, item := range items {
		data = append(binary.LittleEndian.AppendUint32(data, uint32(len(item))), item...)
	}
	return Tensor{Name: name, Type: Bytes, Shape: shape, Data: data}
}

// Strings returns the elements of a BYTES tensor, up to the first malformed one. They are
// read-only and live as long as the tensor.
func (t *Tensor) Strings() [][]byte {
	count := 0
	for _, rest, ok := cutString(t.Data); ok; _, rest, ok = cutString(rest) {
		count++
	}
	items := slices.Grow([][]byte(nil), count)
	for item, rest, ok := cutString(t.Data); ok; item, rest, ok = cutString(rest) {
		items = append(items, item)
	}
	return items
}

func cutString(data []byte) (item, rest []byte, ok bool) {
	if len(data) < 4 || uint64(binary.LittleEndian.Uint32(data)) > uint64(len(data)-4) {
		return nil, data, false
	}
	end := 4 + int(binary.LittleEndian.Uint32(data))
	return data[4:end:end], data[end:], true
}

// Check returns an error unless Data holds exactly what Type and Shape call for.
func (t *Tensor) Check() error {
	want, ok := Elements(t.Shape)
	switch {
	case !ok:
		return Errorf(InvalidArgument, "its shape %v has a negative dimension or too many elements", t.Shape)
	case t.Type == Bytes:
		return checkStrings(t.Data, want)
	case t.Type.Size() == 0:
		return Errorf(InvalidArgument, "it has no valid datatype")
	case want*int64(t.Type.Size()) != int64(len(t.Data)):
		return Errorf(InvalidArgument, "Expected %d, got %d", want*int64(t.Type.Size()), len(t.Data))
	}
	return nil
}

func checkStrings(data []byte, want int64) error {
	var count int64
	for ; len(data) > 0; count++ {
		var ok bool
		if _, data, ok = cutString(data); !ok {
			return Errorf(InvalidArgument, "string element %d is cut short: each is a 4-byte length and "+
				"that many bytes, but only %d bytes are left", count, len(data))
		}
	}
	if count != want {
		return Errorf(InvalidArgument, "expected %d string elements, got %d", want, count)
	}
	return nil
}

// Fits reports whether a shape matches dims, in which -1 stands for any size.
func Fits(dims, shape []int64) bool {
	return slices.EqualFunc(dims, shape, func(dim, size int64) bool { return dim == -1 || dim == size })
}
