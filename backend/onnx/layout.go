package onnx

import (
	"slices"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/backend/onnx/internal/signature"
	"github.com/nerite-server/nerite/proto/inference"
)

// A layout adds to the shared merge and split what is particular to ONNX: tensors of rank 0, which
// the protocol carries in a shape of ones, and which have no room for several requests.
type layout struct {
	*backend.Layout
	batched bool
	// apart is set when an output is a scalar, so that no requests can share a run.
	apart bool
	// anyRows is set when the batch dimension is the server's own guess, which a lone request need not bear out.
	anyRows bool
	// tokens is set when a run is bounded by the budget of tokens.
	tokens  bool
	scalars map[string]bool // The inputs of rank 0.
	outputs []output
}

// An output is one that a request may ask for.
type output struct {
	name string
	// rank is that of the config's dims as the model sees them, with any batch dimension.
	rank int
}

func newLayout(config *inference.ModelConfig, file *signature.Signature, p padding) *layout {
	l := &layout{Layout: backend.NewLayout(config, backend.Padding(p)), batched: backend.TraitsOf(config).Batched, scalars: map[string]bool{}}
	for _, v := range file.Inputs {
		if v.Scalar() {
			l.scalars[v.Name] = true
		}
	}
	add := func(name string, rank int) {
		if l.batched {
			rank++
		}
		if !slices.ContainsFunc(l.outputs, func(o output) bool { return o.name == name }) {
			l.outputs = append(l.outputs, output{name, rank})
			l.apart = l.apart || signature.Find(file.Outputs, name).Scalar()
		}
	}
	for _, o := range config.Output {
		add(o.Name, len(modelDims(o)))
	}
	for _, state := range config.GetSequenceBatching().GetState() {
		add(state.OutputName, len(state.Dims))
	}
	return l
}

// together returns how many of the first requests can share a run.
func (l *layout) together(requests []*backend.Request) int {
	first := requests[0].Inputs
	if !l.batched || l.apart || len(first) == 0 || slices.ContainsFunc(first, func(t backend.Tensor) bool { return l.scalars[t.Name] }) {
		return 1
	}
	n := 1
	for n < len(requests) && l.Fits(first, requests[n].Inputs) {
		n++
	}
	if l.tokens {
		return withinTokens(requests[:n])
	}
	return n
}

// merge appends the inputs of a run. The caller must release them, also after an error.
func (l *layout) merge(inputs []backend.Tensor, batch []*backend.Request) ([]backend.Tensor, error) {
	inputs = l.Merge(inputs, batch)
	for i := range batch[0].Inputs {
		if t := &inputs[i]; l.scalars[t.Name] {
			if count, _ := backend.Elements(t.Shape); count != 1 {
				return inputs, backend.Errorf(backend.InvalidArgument,
					"input '%s' has shape %s, but is a scalar in the model; send one element", t.Name, shapeText(t.Shape))
			}
			t.Shape = nil
		}
	}
	return inputs, nil
}

// wanted appends the outputs that any of the requests asks for.
func (l *layout) wanted(outputs []*output, batch []*backend.Request) []*output {
	for i := range l.outputs {
		name := l.outputs[i].name
		if slices.ContainsFunc(batch, func(r *backend.Request) bool { return slices.Contains(r.Outputs, name) }) {
			outputs = append(outputs, &l.outputs[i])
		}
	}
	return outputs
}

func (l *layout) split(results []backend.Tensor, outputs []*output, batch []*backend.Request) ([]backend.Tensor, error) {
	for i, o := range outputs {
		if len(results[i].Shape) == 0 {
			results[i].Shape = slices.Repeat([]int64{1}, o.rank)
		}
	}
	if l.anyRows && len(batch) == 1 {
		return results, nil
	}
	return l.Split(results, batch)
}

// scatterSource returns the source input of the batch output of that name, or "".
func scatterSource(config *inference.ModelConfig, name string) string {
	for _, scatter := range config.BatchOutput {
		if slices.Contains(scatter.TargetName, name) && len(scatter.SourceInput) > 0 {
			return scatter.SourceInput[0]
		}
	}
	return ""
}
