package onnx

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/nerite-server/nerite/backend/onnx/internal/ort"
	"github.com/nerite-server/nerite/backend/onnx/internal/signature"
)

// signature reads the model's file, and corrects its outputs by what the runtime infers.
func (b *onnxBackend) signature(path string, opLibraries []string) (*signature.Signature, error) {
	info, err := os.Stat(path)
	if _, link := os.Lstat(path); errors.Is(link, os.ErrNotExist) {
		return nil, fmt.Errorf("unable to find the model: %w; put it there, or name it in default_model_filename", link)
	} else if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("unable to find the model: %s is a link to a file that does not exist", path)
	} else if err != nil {
		return nil, fmt.Errorf("unable to read the model: %w", err)
	}
	if filepath.Ext(path) == ".ort" {
		if err := b.load(); err != nil {
			return nil, err
		}
		file, err := ort.Inspect(path, opLibraries)
		if err == nil {
			file.Bytes = info.Size()
		}
		return file, err
	}
	file, err := signature.Read(path)
	if err != nil {
		return nil, err
	}
	inferred, err := b.inferOutputs(path, opLibraries)
	for i := range file.Outputs {
		v := &file.Outputs[i]
		// Where the file says enough, the model opens without a runtime, and the session reports any fault.
		if found := signature.Find(inferred, v.Name); found != nil {
			correct(v, found)
		} else if err != nil && v.Unservable == signature.Untyped {
			return nil, err
		}
	}
	return file, nil
}

func (b *onnxBackend) inferOutputs(path string, opLibraries []string) ([]signature.Value, error) {
	if err := b.load(); err != nil {
		return nil, err
	}
	inspect := func(rankOf ...string) ([]signature.Value, error) {
		skeleton, err := signature.Skeleton(path, rankOf...)
		if err != nil {
			return nil, err
		}
		inferred, err := ort.InspectBytes(skeleton, opLibraries)
		if err != nil {
			return nil, err
		}
		return inferred.Outputs, nil
	}
	outputs, err := inspect()
	// The runtime describes a scalar and a tensor of unknown rank alike, so it is asked again.
	var unclear []string
	for i, v := range outputs {
		if v.Type != 0 && v.Scalar() {
			unclear, outputs[i].Shape = append(unclear, v.Name), nil
		}
	}
	if len(unclear) == 0 {
		return outputs, err
	}
	if again, _ := inspect(unclear...); len(again) == len(outputs)+len(unclear) { // If not, the ranks stay unknown.
		for i, rank := range again[len(outputs):] {
			if slices.Equal(rank.Shape, []int64{0}) {
				signature.Find(outputs, unclear[i]).Shape = []int64{}
			}
		}
	}
	return outputs, nil
}

// correct puts what the runtime inferred of an output in the place of what the file states, which
// may be missing, or stale after the graph was edited.
func correct(v, inferred *signature.Value) {
	if v.Unservable == signature.Untyped {
		v.Type, v.Unservable = inferred.Type, inferred.Unservable
	}
	switch {
	case inferred.Shape == nil || v.Type == 0:
	case v.Shape == nil || len(v.Shape) != len(inferred.Shape):
		v.Shape, v.Symbols = inferred.Shape, nil
	default:
		for i, dim := range inferred.Shape {
			if dim >= 0 {
				v.Shape[i] = dim
			}
		}
	}
}
