package repository

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/repository/internal/config"
)

// A signature checks tensors against a config. Its errors keep the phrases of Triton's, which
// client code matches on.
type signature struct {
	model           string
	maxRows         int64
	inputs, outputs []port
	outputNames     []string
	// open is true for a model that takes and returns any tensors.
	open bool
	// lenient is nil unless the model takes more than its config describes.
	lenient lenient
}

// lenient is implemented by a backend.Model that completes its config with what a file says, and
// does not hold requests to the parts that it has made up.
type lenient interface {
	TakesShape(input string, shape []int64) bool
	TakesAnyRows() bool
}

// A port is a declared tensor. Its shapes begin with -1 for the batch dimension, if there is one.
type port struct {
	name     string
	kind     backend.DataType
	shape    []int64 // As clients see it.
	inner    []int64 // As the model does.
	reshaped bool
	optional bool
}

func newSignature(c *inference.ModelConfig) signature {
	s := signature{model: c.GetName(), maxRows: int64(c.GetMaxBatchSize()), open: len(c.GetInput())+len(c.GetOutput()) == 0}
	for _, input := range c.GetInput() {
		s.inputs = append(s.inputs, s.newPort(input))
		s.inputs[len(s.inputs)-1].optional = input.GetOptional()
	}
	for _, output := range c.GetOutput() {
		s.outputs = append(s.outputs, s.newPort(output))
		s.outputNames = append(s.outputNames, output.GetName())
	}
	return s
}

func (s *signature) newPort(t config.Tensor) port {
	var batch []int64
	if s.maxRows > 0 {
		batch = []int64{-1}
	}
	return port{
		name: t.GetName(), kind: backend.DataType(t.GetDataType()), reshaped: t.GetReshape() != nil,
		shape: slices.Concat(batch, t.GetDims()), inner: slices.Concat(batch, t.GetReshape().GetShape()),
	}
}

func find(ports []port, name string) int {
	for i := range ports {
		if ports[i].name == name {
			return i
		}
	}
	return -1
}

// reshape turns a shape that fits from into one that fits to, with the same variable sizes.
func reshape(shape, from, to []int64) []int64 {
	result, next := slices.Clone(to), 0
	for i, dim := range from {
		if dim == -1 {
			next += slices.Index(to[next:], -1)
			result[next] = shape[i]
			next++
		}
	}
	return result
}

func invalid(format string, args ...any) error {
	return backend.Errorf(backend.InvalidArgument, format, args...)
}

// checkInputs returns the inputs as the model gets them, in the config's order, and their rows.
func (s *signature) checkInputs(given []backend.Tensor) (inputs []backend.Tensor, rows int, err error) {
	if s.open {
		return s.checkUndeclared(given)
	}
	inputs = make([]backend.Tensor, len(s.inputs))
	for i := range given {
		t := &given[i]
		at := find(s.inputs, t.Name)
		if at < 0 {
			return nil, 0, invalid("unexpected inference input '%s' for model '%s'; its inputs are %s",
				t.Name, s.model, portNames(s.inputs, func(int) bool { return true }))
		}
		if inputs[at].Name != "" {
			return nil, 0, invalid("input '%s' already exists in request", t.Name)
		}
		p := &s.inputs[at]
		if err := s.checkInput(t, p); err != nil {
			return nil, 0, err
		}
		if inputs[at] = *t; p.reshaped && backend.Fits(p.shape, t.Shape) {
			inputs[at].Shape = reshape(t.Shape, p.shape, p.inner)
		}
	}
	if len(given) < len(inputs) {
		missing := func(i int) bool { return inputs[i].Name == "" && !s.inputs[i].optional }
		if names := portNames(s.inputs, missing); names != "[]" {
			return nil, 0, invalid("expected %s but got %d inputs for model '%s'. Got input(s) %s, but missing required input(s) %s. Please provide all required input(s).",
				s.inputCount(), len(given), s.model, portNames(s.inputs, func(i int) bool { return inputs[i].Name != "" }), names)
		}
		inputs = slices.DeleteFunc(inputs, func(t backend.Tensor) bool { return t.Name == "" })
	}
	rows, err = s.countRows(given)
	return inputs, rows, err
}

func (s *signature) inputCount() string {
	required := len(slices.DeleteFunc(slices.Clone(s.inputs), func(p port) bool { return p.optional }))
	if required == len(s.inputs) {
		return fmt.Sprintf("%d inputs", required)
	}
	return fmt.Sprintf("number of inputs between %d and %d", required, len(s.inputs))
}

func (s *signature) checkUndeclared(given []backend.Tensor) ([]backend.Tensor, int, error) {
	for i := range given {
		// MLServer's clients give a BYTES tensor any shape.
		if err := s.checkData(&given[i]); err != nil && given[i].Type != backend.Bytes {
			return nil, 0, err
		}
	}
	return given, 1, nil
}

func (s *signature) checkInput(t *backend.Tensor, p *port) error {
	if t.Type != p.kind {
		return invalid("inference input '%s' data-type is '%v', but model '%s' expects '%v'", t.Name, t.Type, s.model, p.kind)
	}
	if slices.ContainsFunc(t.Shape, func(dim int64) bool { return dim < 0 }) {
		return invalid("All input dimensions should be specified for input '%s' for model '%s', got %s", t.Name, s.model, shapeText(t.Shape))
	}
	if !backend.Fits(p.shape, t.Shape) && !s.takesShape(t) {
		hint := ""
		if s.maxRows > 0 && backend.Fits(p.shape[1:], t.Shape) {
			hint = ". The model batches, so the shape begins with the number of rows, even if that is 1"
		}
		return invalid("unexpected shape for input '%s' for model '%s'. Expected %s, got %s%s",
			t.Name, s.model, shapeText(p.shape), shapeText(t.Shape), hint)
	}
	return s.checkData(t)
}

func (s *signature) takesShape(t *backend.Tensor) bool {
	return s.lenient != nil && (s.maxRows == 0 || len(t.Shape) > 0) && s.lenient.TakesShape(t.Name, t.Shape)
}

func (s *signature) checkData(t *backend.Tensor) error {
	err := t.Check()
	if err == nil {
		return nil
	}
	phrase := fmt.Sprintf("input byte size mismatch for input '%s' for model '%s'", t.Name, s.model)
	if want, _ := backend.Elements(t.Shape); t.Type == backend.Bytes {
		subject := fmt.Sprintf("for inference input '%s' for model '%s'", t.Name, s.model)
		if got := int64(len(t.Strings())); got < want {
			phrase = fmt.Sprintf("expected %d string elements %s, got %d", want, subject, got)
		} else if got > want { // Triton counts no further than the first one too many.
			phrase = fmt.Sprintf("unexpected number of string elements %d %s, expecting %d", want+1, subject, want)
		}
	}
	return fmt.Errorf("%s. %w (%v %s)", phrase, err, t.Type, shapeText(t.Shape))
}

func (s *signature) countRows(given []backend.Tensor) (int, error) {
	if s.maxRows == 0 || len(given) == 0 {
		return 1, nil
	}
	rows := given[0].Shape[0]
	for i := range given {
		if t := &given[i]; t.Shape[0] != rows {
			return 0, invalid("input '%s' batch size does not match other inputs for '%s': it is %d, and that of '%s' is %d",
				t.Name, s.model, t.Shape[0], given[0].Name, rows)
		}
	}
	if rows > s.maxRows && (s.lenient == nil || !s.lenient.TakesAnyRows() || rows > math.MaxInt32) {
		return 0, invalid("inference request batch-size must be <= %d for '%s', but input '%s' has %d rows",
			s.maxRows, s.model, given[0].Name, rows)
	}
	return max(int(rows), 1), nil
}

// checkWanted returns the outputs to produce.
func (s *signature) checkWanted(names []string) ([]string, error) {
	if s.open {
		return names, nil
	}
	if len(names) == 0 {
		return s.outputNames, nil
	}
	for i, name := range names {
		if !slices.Contains(s.outputNames, name) {
			return nil, invalid("unexpected inference output '%s' for model '%s'; its outputs are %s",
				name, s.model, portNames(s.outputs, func(int) bool { return true }))
		}
		if slices.Contains(names[:i], name) {
			return nil, invalid("output '%s' already exists in request: it is requested twice from model '%s'", name, s.model)
		}
	}
	return names, nil
}

// checkOutputs returns the wanted outputs as clients see them. As in Triton, an output keeps its
// real type and shape where the config declares others.
func (s *signature) checkOutputs(given []backend.Tensor, wanted []string) ([]backend.Tensor, error) {
	outputs, copied := given, false
	for i := range given {
		t := given[i]
		at := find(s.outputs, t.Name)
		if at < 0 && !s.open {
			return nil, fmt.Errorf("unexpected inference output '%s' for model '%s', which returned it; its config declares %s",
				t.Name, s.model, portNames(s.outputs, func(int) bool { return true }))
		}
		if err := t.Check(); err != nil && (!s.open || t.Type != backend.Bytes) {
			return nil, backend.Errorf(backend.Internal, "model '%s' returned the output '%s' with bytes that do not fit %v %s: %w",
				s.model, t.Name, t.Type, shapeText(t.Shape), err)
		}
		keep := s.open || slices.Contains(wanted, t.Name) // An open model picks its outputs itself.
		reshaped := !s.open && s.outputs[at].reshaped && backend.Fits(s.outputs[at].inner, t.Shape)
		if reshaped {
			t.Shape = reshape(t.Shape, s.outputs[at].inner, s.outputs[at].shape)
		}
		if !copied && (reshaped || !keep) { // The sender's slice is left as it is.
			outputs, copied = append(make([]backend.Tensor, 0, len(given)), given[:i]...), true
		}
		if copied && keep {
			outputs = append(outputs, t)
		}
	}
	return outputs, nil
}

func shapeText(shape []int64) string {
	dims := make([]string, len(shape))
	for i, dim := range shape {
		dims[i] = strconv.FormatInt(dim, 10)
	}
	return "[" + strings.Join(dims, ",") + "]"
}

func portNames(ports []port, include func(int) bool) string {
	var names []string
	for i := range ports {
		if include(i) {
			names = append(names, "'"+ports[i].name+"'")
		}
	}
	return "[" + strings.Join(names, ",") + "]"
}

// Metadata describes the model as clients see it.
func (m *Model) Metadata() *inference.ModelMetadataResponse {
	describe := func(ports []port) (tensors []*inference.ModelMetadataResponse_TensorMetadata) {
		for _, p := range ports {
			tensors = append(tensors, &inference.ModelMetadataResponse_TensorMetadata{Name: p.name, Datatype: p.kind.String(), Shape: p.shape})
		}
		return tensors
	}
	platform := m.Config.GetPlatform()
	if platform == "" {
		platform = m.Config.GetBackend()
	}
	return &inference.ModelMetadataResponse{
		Name: m.Name, Platform: platform, Inputs: describe(m.signature.inputs), Outputs: describe(m.signature.outputs),
	}
}
