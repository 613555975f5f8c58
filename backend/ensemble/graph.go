package ensemble

import (
	"fmt"

	"github.com/nerite-server/nerite/backend"
)

// A graph is a checked ensemble. It never changes once it is loaded.
type graph struct {
	name      string
	decoupled bool
	steps     []*step // In the config's order.
	tensors   []*tensor
	inputs    []*tensor
	outputs   []link
}

// A tensor is one of the ensemble's own names.
type tensor struct {
	index    int
	name     string
	producer *step // Nil for an input of the ensemble.
	port     *port // As it is produced.
}

// stream returns the decoupled step that gives the tensor a value for each of its responses, or
// nil if the tensor has one value.
func (t *tensor) stream() *step {
	if t.producer == nil || t.producer.decoupled {
		return t.producer
	}
	return t.producer.within
}

// A link joins a tensor of the ensemble to one of a model.
type link struct {
	name   string // The model's.
	tensor *tensor
	port   *port
}

type step struct {
	index           int
	model           string
	version         int64
	inputs, outputs []link
	outputNames     []string
	decoupled       bool
	// stateful is true if the order of a sequence's requests may matter to the model.
	stateful bool
	// within is the decoupled step for each of whose responses this one runs, or nil.
	within *step
	// always is true for a step that runs whichever outputs are asked for.
	always bool
	// noRows is the answer to a batch of no rows, if that is known without asking the model.
	noRows []backend.Tensor
	gate   gate
}

func (s *step) String() string { return fmt.Sprintf("step %d ('%s')", s.index, s.model) }

func (s *step) field(part string) string {
	return fmt.Sprintf("ensemble_scheduling.step[%d]%s", s.index, part)
}

// inside reports whether a stream is the other one or runs within it. Nil is outermost.
func inside(inner, outer *step) bool {
	for ; inner != outer; inner = inner.within {
		if inner == nil {
			return false
		}
	}
	return true
}

// needed returns which steps have to run for the wanted outputs.
func (g *graph) needed(wanted func(output string) bool) []bool {
	needed := make([]bool, len(g.steps))
	var mark func(*step)
	mark = func(s *step) {
		if s != nil && !needed[s.index] {
			needed[s.index] = true
			for _, in := range s.inputs {
				mark(in.tensor.producer)
			}
		}
	}
	for _, out := range g.outputs {
		if wanted(out.name) {
			mark(out.tensor.producer)
		}
	}
	for _, s := range g.steps {
		if s.always {
			mark(s)
		}
	}
	return needed
}
