package ensemble

import (
	"cmp"
	"maps"
	"slices"

	"github.com/nerite-server/nerite/backend"
)

// shows reports whether an output is wanted, and belongs to this scope or one around it.
func (r *run) shows(c *scope, out *link) bool {
	return inside(c.stream, out.tensor.stream()) && slices.Contains(r.request.Outputs, out.name)
}

// awaitsOutputs reports whether a response of a stream still lacks an output from outside the stream.
func (r *run) awaitsOutputs(c *scope) bool {
	return c.stream != nil && slices.ContainsFunc(r.outputs, func(out link) bool { return r.shows(c, &out) && !c.lookup(out.tensor).settled })
}

// response returns the wanted outputs of a scope that has ended. Those from before a decoupled step
// go with each of its responses, and alone only if it has none. As in Triton, an output that its
// step did not return is left out.
func (r *run) response(c *scope) (response backend.Response) {
	var own bool
	var lacks *tensor
	var sequence *backend.Sequence
	for i := range r.outputs {
		out := &r.outputs[i]
		if !r.shows(c, out) {
			continue
		}
		v := c.lookup(out.tensor)
		if lacks = cmp.Or(lacks, v.lacks); !v.present {
			continue
		}
		response.Outputs = append(response.Outputs, out.adapt(v.Tensor))
		if out.tensor.stream() == c.stream {
			own, sequence = true, cmp.Or(sequence, v.sequence)
		}
	}
	switch {
	case c == r.root && !own && !c.carried && lacks != nil:
		return backend.Response{Err: backend.Errorf(backend.InvalidArgument,
			"in ensemble '%s', no requested output can be produced without the optional input '%s'", r.name, lacks.name)}
	case c.carried || !own:
		return backend.Response{Parameters: c.params}
	}
	for around := c.parent; around != nil; around = around.parent {
		around.carried = true
	}
	response.Parameters = c.params
	if place := r.sequenceOr(sequence); place.ID != (backend.SequenceID{}) {
		response.Parameters = backend.Parameters{}
		maps.Copy(response.Parameters, c.params)
		describeSequence(response.Parameters, place)
	}
	return response
}
