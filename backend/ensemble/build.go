package ensemble

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/proto/inference"
)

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
		if configs[i], err = lookup(s.model, s.version); err != nil {
			_, latest := lookup(s.model, backend.Latest)
			b.blameAbsent(s, err, latest == nil)
		}
		b.addOutputs(s, w.GetOutputMap(), configs[i])
		s.noRows = answerToNoRows(s, configs[i])
		if rows, most := config.GetMaxBatchSize(), configs[i].GetMaxBatchSize(); most > 0 && rows > most {
			b.blame("max_batch_size", "ensemble %s allows maximum batch size %d, but it contains model %s which only allows maximum batch size to be %d: "+
				"%v takes batches of at most %[4]d; lower this one or raise that", b.name, rows, s.model, most, s)
		}
	}
	for i, w := range written {
		b.addInputs(b.steps[i], w.GetInputMap(), configs[i])
	}
	for i, output := range config.GetOutput() {
		field, name := fmt.Sprintf("output[%d]", i), output.GetName()
		if b.byName[name] == nil {
			b.blame(field, "output '%s' for ensemble '%s' is not written: %s", name, b.name, b.unknown("the ensemble's output", name))
			continue
		}
		b.outputs = append(b.outputs, b.consume(name, link{name: name, port: innerPort(config, output)}, field, "the ensemble's output"))
	}
	if len(b.errs) == 0 {
		b.arrange()
	}
	return b.graph, b.errs
}

// blameAbsent is for a step whose model is not served in its version, though it may be in another.
func (b *builder) blameAbsent(s *step, err error, inAnother bool) {
	switch {
	case !inAnother:
		b.blame(s.field(".model_name"), "ensemble %s contains models that are not available or ambiguous: %s, in %v: %v", b.name, s.model, s, err)
	case s.version == 0:
		b.blame(s.field(""), "%v has no model_version; write model_version: -1 for the latest (%v)", s, err)
	default:
		b.blame(s.field(".model_version"), "ensemble '%s' depends on '%s' whose required version %d is not loaded, in %v: %v", b.name, s.model, s.version, s, err)
	}
}

// answerToNoRows returns the outputs of an ONNX model that batches, if their shapes are fixed. A row
// goes out for each that came in, and many graphs cannot run on none, as after a detector found nothing.
func answerToNoRows(s *step, config *inference.ModelConfig) (outputs []backend.Tensor) {
	if config.GetBackend() != "onnxruntime" || s.stateful {
		return nil
	}
	for _, out := range s.outputs {
		if p := out.port; p == nil || !p.batched || slices.Contains(p.forms[0], -1) {
			return nil
		}
		outputs = append(outputs, backend.Tensor{Name: out.name, Type: out.port.kind, Shape: append([]int64{0}, out.port.forms[0]...)})
	}
	return outputs
}

func (b *builder) produce(name string, producer *step, p *port, field string) *tensor {
	if other := b.byName[name]; other != nil {
		phrase := ""
		if other.producer != nil {
			phrase = fmt.Sprintf("ensemble tensor '%s' can appear in an output map only once for ensemble '%s': ", name, b.name)
		}
		b.blame(field, "%stensor '%s' comes from both %s and %s; rename one", phrase, name, source(other.producer), source(producer))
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
		b.blame(field, "ensemble tensor '%s' is not connected: %s", name, b.unknown(consumer, name))
	} else if from := l.tensor.port; !from.suits(l.port) {
		what := "shape"
		if from.kind != l.port.kind {
			what = "data type"
		}
		b.blame(field, "in ensemble %s, ensemble tensor %s: inconsistent %s: '%[2]s' is %[4]v from %s, but %v for %s; make the two configs agree",
			b.name, name, what, from, source(l.tensor.producer), l.port, consumer)
	}
	return l
}

func (b *builder) unknown(consumer, name string) string {
	return fmt.Sprintf("%s needs tensor '%s', which no input or step produces; the tensors are %s", consumer, name, quoted(slices.Sorted(maps.Keys(b.byName))))
}

func declares(config *inference.ModelConfig) bool {
	return len(config.GetInput())+len(config.GetOutput()) > 0
}

func (b *builder) addOutputs(s *step, mapping map[string]string, config *inference.ModelConfig) {
	traits := backend.TraitsOf(config)
	s.decoupled, s.stateful, s.always = traits.Decoupled, traits.Stateful || traits.Ensemble, traits.Stateful
	s.outputNames = slices.Sorted(maps.Keys(mapping))
	for _, name := range s.outputNames {
		field := s.field(".output_map[" + name + "]")
		p, names := findPort(config, config.GetOutput(), name)
		if p == nil && declares(config) {
			b.blame(field, "in ensemble %s, ensemble tensor %s is mapped from non-existing output %s in model %s: %v has no output '%[3]s'; "+
				"the key is one of %[6]s, and the value the ensemble's name for it", b.name, mapping[name], name, s.model, s, quoted(names))
		}
		s.outputs = append(s.outputs, link{name, b.produce(mapping[name], s, p, field), p})
	}
}

func (b *builder) addInputs(s *step, mapping map[string]string, config *inference.ModelConfig) {
	for _, name := range slices.Sorted(maps.Keys(mapping)) {
		field := s.field(".input_map[" + name + "]")
		p, names := findPort(config, config.GetInput(), name)
		if p == nil && declares(config) {
			b.blame(field, "in ensemble %s, ensemble tensor %s is mapping to non-existing input %s in model %s: %v has no input '%[3]s'; "+
				"the key is one of %[6]s, and the value the ensemble's name for it", b.name, mapping[name], name, s.model, s, quoted(names))
		}
		s.inputs = append(s.inputs, b.consume(mapping[name], link{name: name, port: p}, field, s.String()))
	}
	for _, input := range config.GetInput() {
		if _, mapped := mapping[input.GetName()]; !mapped && !input.GetOptional() {
			b.blame(s.field(""), "in ensemble %s, input %s in model %s is not mapped to any ensemble tensors: "+
				`%v gets nothing for its input '%[2]s'; add input_map { key: %[2]q value: "…" }`, b.name, input.GetName(), s.model, s)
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
				b.blame(s.field(""), "in ensemble %s, step of model '%s' receives inputs originated from different decoupled models: "+
					"%v joins the responses of two decoupled models, %v and %v, at tensor '%s'; "+
					"they cannot be paired, so call one of them from a Python model", b.name, s.model, s, s.within, stream, in.tensor.name)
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

func quoted(names []string) string { return "['" + strings.Join(names, "', '") + "']" }
