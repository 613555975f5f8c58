package ensemble

import (
	"fmt"
	"slices"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/proto/inference"
)

// A port is a tensor as a config declares it. Nil stands for one that is not declared.
type port struct {
	kind     backend.DataType
	dims     []int64 // Without the batch dimension.
	full     []int64
	batched  bool
	optional bool
}

type declaration interface {
	GetName() string
	GetDataType() inference.DataType
	GetDims() []int64
	GetReshape() *inference.ModelTensorReshape
}

func newPort(config *inference.ModelConfig, d declaration, dims []int64) *port {
	p := &port{kind: backend.DataType(d.GetDataType()), dims: dims, full: dims, batched: config.GetMaxBatchSize() > 0}
	if p.batched {
		p.full = append([]int64{-1}, dims...)
	}
	if input, ok := d.(*inference.ModelInput); ok {
		p.optional = input.GetOptional()
	}
	return p
}

// innerPort describes one of the ensemble's own tensors as its steps see it.
func innerPort(config *inference.ModelConfig, d declaration) *port {
	if d.GetReshape() != nil {
		return newPort(config, d, d.GetReshape().GetShape())
	}
	return newPort(config, d, d.GetDims())
}

// findPort returns a step's tensor or else the names that it has.
func findPort[D declaration](config *inference.ModelConfig, declared []D, name string) (_ *port, names []string) {
	for _, d := range declared {
		if d.GetName() == name {
			return newPort(config, d, d.GetDims()), nil
		}
		names = append(names, d.GetName())
	}
	return nil, names
}

func (p *port) String() string { return fmt.Sprintf("%v %v", p.kind, p.full) }

func compatible(a, b []int64) bool {
	return slices.EqualFunc(a, b, func(x, y int64) bool { return x == y || x == -1 || y == -1 })
}

// suits reports whether what this port gives may be what the other takes. Between a model that
// batches and one that does not, the batch dimension is either spelt out or left out.
func (p *port) suits(other *port) bool {
	return p == nil || other == nil ||
		p.kind == other.kind && (compatible(p.full, other.full) || compatible(p.dims, other.dims))
}

// adapt returns a tensor of the ensemble under the link's name, with a batch dimension of 1 added
// or dropped if that is what it takes.
func (l *link) adapt(t backend.Tensor) backend.Tensor {
	t.Name = l.name
	from, to := l.tensor.port, l.port
	switch {
	case from == nil || to == nil || from.batched == to.batched || compatible(to.full, t.Shape):
	case to.batched && compatible(to.dims, t.Shape):
		t.Shape = append([]int64{1}, t.Shape...)
	case from.batched && len(t.Shape) > 0 && t.Shape[0] == 1 && compatible(to.dims, t.Shape[1:]):
		t.Shape = t.Shape[1:]
	}
	return t
}
