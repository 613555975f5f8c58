package ensemble

import (
	"fmt"
	"slices"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/proto/inference"
)

// A port is a tensor as a config declares it. Nil stands for one that is not declared.
type port struct {
	kind backend.DataType
	// forms holds the dims that are passed between steps and, for a tensor with a reshape, the dims on
	// the other side of it. Neither has the batch dimension.
	forms    [][]int64
	batched  bool
	optional bool
}

type declaration interface {
	GetName() string
	GetDataType() inference.DataType
	GetDims() []int64
	GetReshape() *inference.ModelTensorReshape
}

func newPort(config *inference.ModelConfig, d declaration) *port {
	p := &port{kind: backend.DataType(d.GetDataType()), forms: [][]int64{d.GetDims()}, batched: backend.TraitsOf(config).Batched}
	if d.GetReshape() != nil {
		p.forms = append(p.forms, d.GetReshape().GetShape())
	}
	if input, ok := d.(*inference.ModelInput); ok {
		p.optional = input.GetOptional()
	}
	return p
}

// innerPort describes one of the ensemble's own tensors as its steps see it.
func innerPort(config *inference.ModelConfig, d declaration) *port {
	p := newPort(config, d)
	slices.Reverse(p.forms)
	return p
}

// findPort returns a step's tensor or else the names that it has.
func findPort[D declaration](config *inference.ModelConfig, declared []D, name string) (_ *port, names []string) {
	for _, d := range declared {
		if d.GetName() == name {
			return newPort(config, d), nil
		}
		names = append(names, d.GetName())
	}
	return nil, names
}

// full returns one of the forms with its batch dimension.
func (p *port) full(form int) []int64 {
	if p.batched {
		return append([]int64{-1}, p.forms[form]...)
	}
	return p.forms[form]
}

func (p *port) String() string { return fmt.Sprintf("%v %v", p.kind, p.full(0)) }

func compatible(a, b []int64) bool {
	return slices.EqualFunc(a, b, func(x, y int64) bool { return x == y || x == -1 || y == -1 })
}

// suits reports whether what this port gives may be what the other takes. Between a model that
// batches and one that does not, the batch dimension is either spelt out or left out.
func (p *port) suits(other *port) bool {
	if p == nil || other == nil {
		return true
	}
	for i := range p.forms {
		for j := range other.forms {
			if compatible(p.full(i), other.full(j)) || compatible(p.forms[i], other.forms[j]) {
				return p.kind == other.kind
			}
		}
	}
	return false
}

// fits reports whether a shape, with its batch dimension, is of one of the forms.
func (p *port) fits(form int, shape []int64) bool {
	if p.batched {
		return len(shape) > 0 && compatible(p.forms[form], shape[1:])
	}
	return compatible(p.forms[form], shape)
}

// reshape turns a shape that fits one form into the other, with the same variable sizes.
func (p *port) reshape(shape []int64, from, to int) []int64 {
	if from == to {
		return shape
	}
	result, next := slices.Clone(p.full(to)), 0
	for i, dim := range p.full(from) {
		if dim == -1 {
			next += slices.Index(result[next:], -1)
			result[next] = shape[i]
		}
	}
	return result
}

// adapt returns a tensor of the ensemble under the link's name. If that is what it takes, it is
// moved to the other side of a reshape, and a batch dimension of 1 is added or dropped.
func (l *link) adapt(t backend.Tensor) backend.Tensor {
	t.Name = l.name
	from, to := l.tensor.port, l.port
	if from == nil || to == nil {
		return t
	}
	for i := range from.forms {
		if i > 0 && !from.fits(0, t.Shape) {
			break
		}
		shape := from.reshape(t.Shape, 0, i)
		for j := range to.forms {
			switch {
			case to.fits(j, shape):
				t.Shape = shape
			case to.batched && !from.batched && compatible(to.forms[j], shape):
				t.Shape = append([]int64{1}, shape...)
			case from.batched && !to.batched && len(shape) > 0 && shape[0] == 1 && to.fits(j, shape[1:]):
				t.Shape = shape[1:]
			default:
				continue
			}
			t.Shape = to.reshape(t.Shape, j, 0)
			return t
		}
	}
	return t
}

// adaptForStep is adapt for a step's input, which unlike the ensemble's output has to fit. So it also
// restores the last dimension of a column, which the fil backend leaves out as Triton's does.
func (l *link) adaptForStep(t backend.Tensor) backend.Tensor {
	adapted, from := l.adapt(t), l.tensor.port
	if from != nil && l.port != nil && from.batched && len(t.Shape) == 1 && slices.Equal(from.forms[0], []int64{1}) && !l.port.fits(0, adapted.Shape) {
		t.Shape = []int64{t.Shape[0], 1}
		return l.adapt(t)
	}
	return adapted
}
