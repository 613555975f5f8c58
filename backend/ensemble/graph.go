package ensemble

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/proto/inference"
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

type builder struct {
	*graph
	byName map[string]*tensor
	errs   []error
}

func (b *builder) blame(field, format string, args ...any) {
	b.errs = append(b.errs, &backend.ConfigError{Field: field, Message: fmt.Sprintf(format, args...)})
}

// newGraph checks an ensemble against the configs of its steps, and returns all that is wrong. A
// step without a config is taken to fit.
func newGraph(config *inference.ModelConfig, lookup func(string, int64) (*inference.ModelConfig, error)) (*graph, []error) {
	b := &builder{graph: &graph{name: config.GetName()}, byName: map[string]*tensor{}}
	for _, input := range config.GetInput() {
		b.inputs = append(b.inputs, b.produce(input.GetName(), nil, innerPort(config, input), "input"))
	}
	written := config.GetEnsembleScheduling().GetStep()
	configs := make([]*inference.ModelConfig, len(written))
	for i, w := range written {
		s := &step{index: i, model: w.GetModelName(), version: w.GetModelVersion()}
		s.gate.limit = int(config.GetEnsembleScheduling().GetMaxInflightRequests())
		b.steps = append(b.steps, s)
		var err error
		if configs[i], err = lookup(s.model, s.version); err != nil && s.version == 0 {
			b.blame(s.field(""), "%v has no model_version; write model_version: -1 for the latest (%v)", s, err)
		} else if err != nil {
			b.blame(s.field(".model_name"), "%v: %v", s, err)
		}
		b.addOutputs(s, w.GetOutputMap(), configs[i])
		if rows, most := config.GetMaxBatchSize(), configs[i].GetMaxBatchSize(); most > 0 && rows > most {
			b.blame("max_batch_size", "is %d, but %v takes batches of at most %d; lower this one or raise that", rows, s, most)
		}
	}
	for i, w := range written {
		b.addInputs(b.steps[i], w.GetInputMap(), configs[i])
	}
	for i, output := range config.GetOutput() {
		field, name := fmt.Sprintf("output[%d]", i), output.GetName()
		b.outputs = append(b.outputs, b.consume(name, link{name: name, port: innerPort(config, output)}, field, "the ensemble's output"))
	}
	if len(b.errs) == 0 {
		b.arrange()
	}
	return b.graph, b.errs
}

func (b *builder) produce(name string, producer *step, p *port, field string) *tensor {
	if other := b.byName[name]; other != nil {
		b.blame(field, "tensor '%s' comes from both %s and %s; rename one", name, source(other.producer), source(producer))
		return other
	}
	t := &tensor{index: len(b.tensors), name: name, producer: producer, port: p}
	b.tensors, b.byName[name] = append(b.tensors, t), t
	return t
}

func source(producer *step) string {
	if producer == nil {
		return "the ensemble's input"
	}
	return producer.String()
}

func (b *builder) consume(name string, l link, field, consumer string) link {
	if l.tensor = b.byName[name]; l.tensor == nil {
		b.blame(field, "%s needs tensor '%s', which no input or step produces; the tensors are %s", consumer, name, quoted(slices.Sorted(maps.Keys(b.byName))))
	} else if from := l.tensor.port; !from.suits(l.port) {
		b.blame(field, "tensor '%s' is %v from %s, but %v for %s; make the two configs agree", name, from, source(l.tensor.producer), l.port, consumer)
	}
	return l
}

func declares(config *inference.ModelConfig) bool {
	return len(config.GetInput())+len(config.GetOutput()) > 0
}

func (b *builder) addOutputs(s *step, mapping map[string]string, config *inference.ModelConfig) {
	s.decoupled = config.GetModelTransactionPolicy().GetDecoupled()
	s.stateful = config.GetSequenceBatching() != nil || config.GetEnsembleScheduling() != nil
	s.always = config.GetSequenceBatching() != nil
	s.outputNames = slices.Sorted(maps.Keys(mapping))
	for _, name := range s.outputNames {
		field := s.field(".output_map[" + name + "]")
		p, names := findPort(config, config.GetOutput(), name)
		if p == nil && declares(config) {
			b.blame(field, "%v has no output '%s'; the key is one of %s, and the value the ensemble's name for it", s, name, quoted(names))
		}
		s.outputs = append(s.outputs, link{name, b.produce(mapping[name], s, p, field), p})
	}
}

func (b *builder) addInputs(s *step, mapping map[string]string, config *inference.ModelConfig) {
	for _, name := range slices.Sorted(maps.Keys(mapping)) {
		field := s.field(".input_map[" + name + "]")
		p, names := findPort(config, config.GetInput(), name)
		if p == nil && declares(config) {
			b.blame(field, "%v has no input '%s'; the key is one of %s, and the value the ensemble's name for it", s, name, quoted(names))
		}
		s.inputs = append(s.inputs, b.consume(mapping[name], link{name: name, port: p}, field, s.String()))
	}
	for _, input := range config.GetInput() {
		if _, mapped := mapping[input.GetName()]; !mapped && !input.GetOptional() {
			b.blame(s.field(""), `%v gets nothing for its input '%s'; add input_map { key: %q value: "…" }`, s, input.GetName(), input.GetName())
		}
	}
}

// arrange finds cycles, the stream that each step runs within, and the steps that lead to no output.
func (b *builder) arrange() {
	done := map[*step]bool{nil: true}
	var visit func(s *step, path []*tensor)
	visit = func(s *step, path []*tensor) {
		if at := slices.IndexFunc(path, func(t *tensor) bool { return t.producer == s }); at >= 0 && at < len(path)-1 {
			var names []string
			for _, t := range path[at+1:] {
				names = append(names, t.name)
			}
			b.blame(s.field(""), "%v waits for its own output, in a cycle through the tensors %s; break the cycle", s, quoted(names))
			return
		}
		for _, in := range s.inputs {
			if !done[in.tensor.producer] && len(b.errs) == 0 {
				visit(in.tensor.producer, append(path, in.tensor))
			}
			switch stream := in.tensor.stream(); {
			case len(b.errs) > 0:
				return
			case inside(stream, s.within):
				s.within = stream
			case !inside(s.within, stream):
				b.blame(s.field(""), "%v joins the responses of two decoupled models, %v and %v, at tensor '%s'; "+
					"they cannot be paired, so call one of them from a Python model", s, s.within, stream, in.tensor.name)
			}
		}
		done[s] = true
	}
	for _, s := range b.steps {
		if !done[s] && len(b.errs) == 0 {
			visit(s, []*tensor{{producer: s}})
		}
	}
	if len(b.errs) == 0 {
		for i, needed := range b.needed(func(string) bool { return true }) {
			b.steps[i].always = b.steps[i].always || !needed
		}
	}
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

func quoted(names []string) string { return "['" + strings.Join(names, "', '") + "']" }
