package ort

import (
	"unsafe"

	binding "github.com/yalue/onnxruntime_go"

	"github.com/nerite-server/nerite/backend/onnx/internal/signature"
)

// The binding describes a model in memory only with a session of its own, which it optimizes in
// full and which knows no custom operators.
//
//go:linkname describeSession github.com/yalue/onnxruntime_go.getInputOutputInfoFromCSession
func describeSession(handle unsafe.Pointer) (inputs, outputs []binding.InputOutputInfo, err error)

// Inspect loads a model only to learn its signature as ONNX Runtime infers it. That costs as much
// as a session, omits optional inputs, and does not tell a scalar from a tensor of unknown rank.
func Inspect(path string, opLibraries []string) (*signature.Signature, error) {
	return inspect(NewSession(path, Options{Level: LevelNone, Threads: 1, OpLibraries: opLibraries}))
}

// InspectBytes is Inspect for a model in memory.
func InspectBytes(model []byte, opLibraries []string) (*signature.Signature, error) {
	return inspect(NewSessionOf(model, Options{Level: LevelNone, Threads: 1, OpLibraries: opLibraries}))
}

func inspect(s *Session, err error) (*signature.Signature, error) {
	if err != nil {
		return nil, err
	}
	defer s.Close()
	inputs, outputs, err := describeSession(s.handle)
	return &signature.Signature{Inputs: values(inputs), Outputs: values(outputs)}, err
}

func values(infos []binding.InputOutputInfo) []signature.Value {
	found := make([]signature.Value, len(infos))
	for i, info := range infos {
		shape := append([]int64{}, info.Dimensions...)
		found[i] = signature.Value{Name: info.Name, Shape: shape, Stated: shape}
		if info.OrtValueType == binding.ONNXTypeTensor {
			found[i].Type = signature.DataType(uint64(info.DataType))
		}
		if found[i].Type == 0 {
			found[i].Unservable = "not a tensor of one of the protocol's datatypes"
		}
	}
	return found
}
