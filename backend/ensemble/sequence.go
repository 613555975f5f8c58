package ensemble

import (
	"math"
	"slices"

	"github.com/nerite-server/nerite/backend"
)

// A step's response may place its tensors in a sequence with these parameters.
const (
	idParameter    = "sequence_id"
	startParameter = "sequence_start"
	endParameter   = "sequence_end"
)

// sequenceAfter returns the place in a sequence that a step's response gives to the steps after it.
// As in Triton, a response that sets any of the parameters clears the flags that it does not set.
func sequenceAfter(before backend.Sequence, parameters backend.Parameters) (after backend.Sequence, set bool, err error) {
	after.ID = before.ID
	for _, key := range [...]string{idParameter, startParameter, endParameter} {
		value, given := parameters[key]
		if !given {
			continue
		}
		ok, expected := false, "true or false"
		switch set = true; key {
		case idParameter:
			after.ID, ok = sequenceID(value)
			expected = "a string or a whole number from 0"
		case startParameter:
			after.Start, ok = value.(bool)
		case endParameter:
			after.End, ok = value.(bool)
		}
		if !ok {
			return after, false, backend.Errorf(backend.InvalidArgument, "its response's parameter '%s' is %#v; expected %s", key, value, expected)
		}
	}
	return after, set, nil
}

func sequenceID(value any) (backend.SequenceID, bool) {
	switch value := value.(type) {
	case string:
		return backend.SequenceID{Text: value}, true
	case uint64:
		return backend.SequenceID{Number: value}, true
	case int64:
		return backend.SequenceID{Number: uint64(value)}, value >= 0
	}
	return backend.SequenceID{}, false
}

// describeSequence adds the parameters that tell a client where a response lies in its sequence.
func describeSequence(parameters backend.Parameters, sequence backend.Sequence) {
	parameters[startParameter], parameters[endParameter] = sequence.Start, sequence.End
	switch id := sequence.ID; {
	case id.Text != "":
		parameters[idParameter] = id.Text
	case id.Number > math.MaxInt64:
		parameters[idParameter] = id.Number
	default:
		parameters[idParameter] = int64(id.Number)
	}
}

// inTurn reports whether a stateful step has had every earlier response of this scope's stream.
// Otherwise this one could overtake them in a step between the two.
func (c *scope) inTurn(s *step) bool {
	if !s.stateful || c.parent == nil {
		return true
	}
	earlier := c.parent.children[:slices.Index(c.parent.children, c)]
	return !slices.ContainsFunc(earlier, func(other *scope) bool {
		return other.stream == c.stream && !other.ended && !slices.Contains(other.submitted, s)
	})
}
