// Package image is the backend that turns JPEG, PNG and WebP files into the tensor that a vision
// model takes. It follows the model's preprocessor_config.json, or the parameters of its config.
package image

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"unicode/utf8"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/budget"
	"github.com/nerite-server/nerite/proto/inference"
)

// These name the tensors of a config that lists none. Only the last name is fixed.
const (
	defaultInput    = "image"
	defaultOutput   = "pixel_values"
	placementOutput = "placement"
)

const defaultMaxBatchSize = 64

// New returns the backend named "image".
func New() backend.Backend { return imageBackend{} }

type imageBackend struct{}

func (imageBackend) Info() backend.Info { return backend.Info{Name: "image"} }

func (imageBackend) Open(_ context.Context, spec backend.Spec) (backend.Model, error) {
	config := spec.Config
	r, err := readProcessor(spec.VersionDir, spec.Dir)
	if err != nil {
		return nil, err
	}
	if err := r.applyParameters(config.GetParameters()); err != nil {
		return nil, err
	}
	if spec.Complete && len(config.Input) == 0 {
		if config.MaxBatchSize == 0 {
			config.MaxBatchSize = defaultMaxBatchSize
		}
		config.Input = []*inference.ModelInput{{Name: defaultInput, DataType: inference.DataType_TYPE_STRING, Dims: []int64{1}}}
	}
	if len(config.Input) != 1 || config.Input[0].DataType != inference.DataType_TYPE_STRING || config.Input[0].Reshape != nil || config.Input[0].Optional {
		return nil, &backend.ConfigError{Field: "input", Message: fmt.Sprintf(
			"the image backend takes one input, of files; write input { name: %q data_type: TYPE_STRING dims: [1] }", defaultInput)}
	}
	m := &model{recipe: r, input: config.Input[0].Name}
	outer := config.Input[0].Dims
	if len(outer) > 0 && outer[len(outer)-1] == 1 {
		m.squeeze, outer = true, outer[:len(outer)-1]
	}
	pixelDims, placementDims := slices.Concat(outer, r.dims()), slices.Concat(outer, []int64{4})
	if spec.Complete && len(config.Output) == 0 {
		config.Output = []*inference.ModelOutput{
			{Name: defaultOutput, DataType: inference.DataType_TYPE_FP32, Dims: pixelDims},
			{Name: placementOutput, DataType: inference.DataType_TYPE_FP32, Dims: placementDims},
		}
	}
	return m, m.checkOutputs(config, pixelDims, placementDims)
}

// A model is its own instance, since it holds nothing that changes.
type model struct {
	recipe        *recipe
	input, output string
	// squeeze is set if the input's last dimension is 1, which the outputs then leave out.
	squeeze bool
}

// checkOutputs also finds the name of the output that holds the pixels.
func (m *model) checkOutputs(config *inference.ModelConfig, pixelDims, placementDims []int64) error {
	var errs []error
	refuse := func(field, format string, args ...any) {
		errs = append(errs, &backend.ConfigError{Field: field, Message: fmt.Sprintf(format, args...)})
	}
	for i, output := range config.Output {
		field, want := fmt.Sprintf("output[%d]", i), pixelDims
		switch {
		case output.Name == placementOutput:
			want = placementDims
		case m.output != "":
			refuse(field, "the image backend gives one output of pixels, which is %q, and one named %q", m.output, placementOutput)
			continue
		default:
			m.output = output.Name
		}
		if output.DataType != inference.DataType_TYPE_FP32 || !backend.Fits(output.Dims, want) || output.Reshape != nil {
			refuse(field, "%q is given as TYPE_FP32 with dims %v; write that, with no reshape", output.Name, want)
		}
	}
	if m.output == "" {
		refuse("output", "the image backend needs an output for the pixels, as TYPE_FP32 with dims %v", pixelDims)
	}
	if backend.TraitsOf(config).Decoupled {
		refuse("model_transaction_policy", "the image backend gives one response to a request; remove decoupled")
	}
	return errors.Join(errs...)
}

func (m *model) Initialize(context.Context, backend.InstanceSpec) (backend.Instance, error) {
	return m, nil
}

func (*model) Close() error { return nil }

func (*model) Finalize(context.Context) error { return nil }

// DefaultInstances lets every core decode a picture.
func (*model) DefaultInstances() int { return runtime.GOMAXPROCS(0) }

func (m *model) Execute(batch []*backend.Request) {
	for _, request := range batch {
		outputs, err := m.convert(request)
		request.Send(backend.Response{Outputs: outputs, Err: err, Final: true})
	}
}

// convert decodes a request's pictures one at a time, so that only one is held at its full size.
func (m *model) convert(request *backend.Request) ([]backend.Tensor, error) {
	input, permit := request.Input(m.input), budget.From(request.Context)
	files, size := input.Strings(), 3*m.recipe.canvas.X*m.recipe.canvas.Y
	outputBytes := 4 * int64(size) * int64(len(files))
	if err := permit.Reserve(outputBytes); err != nil {
		return nil, err
	}
	defer permit.Return(outputBytes) // Whoever receives the outputs counts them from then on.
	pixels, placements := make([]float32, size*len(files)), make([]float32, 0, 4*len(files))
	for i, file := range files {
		if err := request.Context.Err(); err != nil {
			return nil, err
		}
		file, err := fileBytes(file, request.FromJSON)
		var placed [4]float32
		if err == nil {
			placed, err = m.recipe.convert(file, pixels[i*size:][:size], permit)
		}
		if err != nil {
			return nil, fmt.Errorf("picture %d: %w", i, err)
		}
		placements = append(placements, placed[:]...)
	}
	outer := input.Shape
	if m.squeeze {
		outer = outer[:len(outer)-1]
	}
	outputs := []backend.Tensor{backend.NewTensor(m.output, slices.Concat(outer, m.recipe.dims()), pixels)}
	if slices.Contains(request.Outputs, placementOutput) {
		outputs = append(outputs, backend.NewTensor(placementOutput, slices.Concat(outer, []int64{4}), placements))
	}
	return outputs, nil
}

// fileBytes undoes the base64 or the data URL in which a picture travels as JSON. No picture's
// own bytes are text.
func fileBytes(element []byte, fromJSON bool) ([]byte, error) {
	if !fromJSON || !utf8.Valid(element) {
		return element, nil
	}
	if _, encoded, found := bytes.Cut(element, []byte(";base64,")); found {
		element = encoded
	}
	file, err := base64.StdEncoding.AppendDecode(nil, element)
	if err != nil {
		return nil, invalid("in JSON a picture is sent as base64 or a data URL: %v", err)
	}
	return file, nil
}

func invalid(format string, args ...any) error {
	return backend.Errorf(backend.InvalidArgument, format, args...)
}
