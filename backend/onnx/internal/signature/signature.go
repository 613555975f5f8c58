// Package signature reads the inputs, outputs and graph of an ONNX file without loading its weights.
package signature

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/nerite-server/nerite/backend"
)

// Signature is what a model takes and gives, in the order of its file.
type Signature struct {
	Inputs, Outputs []Value
	// ExternalFiles hold weights, and are named from the model's folder.
	ExternalFiles []string
	// Bytes is the size of the file together with its external weights.
	Bytes int64
	// Graph is nil for a file in ONNX Runtime's own format. Functions are the file's own operators.
	Graph     *Graph
	Functions map[string]*Graph
}

// A Value is one input or output.
type Value struct {
	Name string
	// Type is zero if the protocol cannot carry the value, and Unservable then says what it is.
	Type       backend.DataType
	Unservable string
	// Shape has -1 for a dimension that varies, and Symbols that dimension's name, if any. A
	// scalar's shape is empty, and a shape that the file does not state is nil.
	Shape   []int64
	Symbols []string
	// Stated is the shape as the file has it, of which Shape may be a correction.
	Stated []int64
	// Optional marks an input that may be left out, mostly because an initializer is its default.
	Optional bool
}

// Untyped is the Unservable of a value that the file gives by name alone.
const Untyped = "of a type that the file does not state"

// Scalar reports whether the value has rank 0.
func (v *Value) Scalar() bool { return v.Shape != nil && len(v.Shape) == 0 }

// ShapeText returns the shape with the names of its dimensions, such as "[-1 (batch), 3]".
func (v *Value) ShapeText() string {
	dims := make([]string, len(v.Shape))
	for i, size := range v.Shape {
		dims[i] = strconv.FormatInt(size, 10)
		if i < len(v.Symbols) && v.Symbols[i] != "" {
			dims[i] += " (" + v.Symbols[i] + ")"
		}
	}
	return "[" + strings.Join(dims, ", ") + "]"
}

// Find returns the named value, or nil.
func Find(values []Value, name string) *Value {
	if i := slices.IndexFunc(values, func(v Value) bool { return v.Name == name }); i >= 0 {
		return &values[i]
	}
	return nil
}

// dataTypes is indexed by ONNX's TensorProto.DataType.
var dataTypes = [...]backend.DataType{
	1: backend.FP32, 2: backend.Uint8, 3: backend.Int8, 4: backend.Uint16, 5: backend.Int16,
	6: backend.Int32, 7: backend.Int64, 8: backend.Bytes, 9: backend.Bool, 10: backend.FP16,
	11: backend.FP64, 12: backend.Uint32, 13: backend.Uint64, 16: backend.BF16,
}

// DataType returns the protocol's datatype for an ONNX element type, or zero if it has none.
func DataType(element uint64) backend.DataType {
	if element >= uint64(len(dataTypes)) {
		return 0
	}
	return dataTypes[element]
}

// ElementType is the inverse of DataType.
func ElementType(t backend.DataType) int { return slices.Index(dataTypes[:], t) }

// Read returns the signature of the ONNX file at path.
func Read(path string) (*Signature, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	model, err := parseFile(file)
	if err != nil {
		return nil, err
	}
	model.Bytes = model.size
	model.ExternalFiles = slices.Sorted(maps.Keys(model.externalFiles))
	for _, name := range model.ExternalFiles {
		if !filepath.IsLocal(name) {
			return nil, fmt.Errorf("%s keeps weights in the file %q, which is outside its folder", path, name)
		}
		weights, err := os.Stat(filepath.Join(filepath.Dir(path), name))
		if err != nil {
			return nil, fmt.Errorf("%s keeps weights in the file %q, which must lie beside it: %w", path, name, err)
		}
		model.Bytes += weights.Size()
	}
	return &model.Signature, nil
}

func parseFile(file *os.File) (*parser, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	model, err := parse(file, info.Size())
	if err != nil {
		const pointer = "version https://git-lfs"
		start := make([]byte, len(pointer))
		if n, _ := file.ReadAt(start, 0); string(start[:n]) == pointer {
			err = errors.New("it is a Git LFS pointer; fetch the model with `git lfs pull`")
		}
		return nil, fmt.Errorf("%s is not an ONNX model: %w", file.Name(), err)
	}
	return model, nil
}
