package v2json

import (
	"fmt"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/server/internal/service"
)

const (
	binarySizeParameter = "binary_data_size"
	notASize            = "Unable to parse 'shape': attempt to access JSON non-unsigned-integer as unsigned-integer"
)

// DecodeInfer reads an inference request into a call. Binary inputs share the tail, which belongs
// to owner. An ordinary request costs no look at its model: isMLServer is asked only where that matters.
func DecodeInfer(c *service.Call, header, tail []byte, owner *backend.Buffer, limits *service.Limits, isMLServer func() bool) error {
	d := decoder{scanner: newScanner(header, limits), call: c, tail: tail, owner: owner, isMLServer: isMLServer}
	c.FromJSON, d.memory = true, c
	hasInputs := false
	for ok := d.enter('{', "an object with 'inputs'"); ok; ok = d.more('}') {
		switch key := d.key(); {
		case d.word("null"): // Generated clients write what they leave out like this.
		case string(key) == "id":
			c.ID = string(d.bytes("a string for 'id'"))
		case string(key) == "parameters":
			d.parameters(&c.Parameters)
		case string(key) == "inputs":
			hasInputs = true
			for ok := d.enter('[', "a list for 'inputs'"); ok; ok = d.more(']') {
				d.fail(limits.CheckTensors(len(c.Inputs) + 1))
				d.input()
			}
		case string(key) == "outputs":
			for ok := d.enter('[', "a list for 'outputs'"); ok; ok = d.more(']') {
				d.fail(limits.CheckTensors(len(c.Outputs) + 1))
				d.output()
			}
		default:
			d.skip()
		}
	}
	if d.end(); !hasInputs {
		d.failf("Unable to parse 'inputs': the request has none; expected a list of tensors with name, datatype, shape and data")
	}
	if len(d.tail) > 0 {
		d.failf("unexpected additional input data for model '%s': %d bytes follow those that the inputs' %s accounts for",
			c.Model, len(d.tail), binarySizeParameter)
	}
	return d.err
}

type decoder struct {
	scanner
	call       *service.Call
	tail       []byte
	owner      *backend.Buffer
	isMLServer func() bool
}

// parameters reads those of the request or of a tensor. MLServer's clients nest them. A Triton model
// expects scalars, and so gets such a value as text, except where text would pass for a sequence's id.
func (d *decoder) parameters(into *backend.Parameters) {
	for ok := d.enter('{', "an object for 'parameters'"); ok; ok = d.more('}') {
		switch key := string(d.key()); {
		case d.nests() && d.isMLServer():
			d.set(into, key, backend.JSON(d.raw()))
		case d.nests() && key != "sequence_id":
			d.set(into, key, string(d.raw()))
		default:
			d.parameter("", key, into)
		}
	}
}

// parameter reads a scalar. The prefix goes before its refusal.
func (s *scanner) parameter(prefix, key string, into *backend.Parameters) {
	if s.word("null") {
		return
	}
	if value := s.scalar(); value != nil {
		s.set(into, key, value)
	} else {
		s.failf("%sparameter '%s' has invalid type. It begins %s; expected a string, a number, true or false", prefix, key, s.found())
	}
}

func (s *scanner) set(into *backend.Parameters, key string, value any) {
	if !s.reserve(service.ParameterOverhead) {
		return
	}
	if *into == nil {
		*into = backend.Parameters{}
	}
	(*into)[key] = value
}

func (d *decoder) output() {
	var name string
	var parameters backend.Parameters
	for ok := d.enter('{', "an object for each output"); ok; ok = d.more('}') {
		switch key := d.key(); {
		case d.word("null"):
		case string(key) == "name":
			name = string(d.bytes("a string for an output's 'name'"))
		case string(key) == "parameters":
			d.parameters(&parameters)
		default:
			d.skip()
		}
	}
	if value, ok := parameters[binaryParameter]; ok && value != true && value != false {
		d.failf("%s of output '%s' is %#v; expected true or false", binaryParameter, name, value)
	}
	d.reserve(service.ParameterOverhead)
	d.call.Want(name, parameters)
}

func (d *decoder) input() {
	d.reserve(service.ParameterOverhead)
	// The call holds the tensor from the start, so that it is released whatever goes wrong.
	d.call.Inputs = append(d.call.Inputs, backend.Tensor{})
	t := &d.call.Inputs[len(d.call.Inputs)-1]
	var datatype []byte
	var data scanner // Where the data is, if it came before what it takes to read it.
	filled, seen := false, map[string]bool{}
	for ok := d.enter('{', "an object for each input"); ok; ok = d.more('}') {
		key := d.key()
		if seen[string(key)] {
			d.failf("input '%s' has %q twice", t.Name, key)
		}
		switch {
		case d.word("null"):
		case string(key) == "name":
			t.Name, seen["name"] = string(d.bytes("a string for an input's 'name'")), true
		case string(key) == "datatype":
			datatype, seen["datatype"] = d.bytes("a string for 'datatype'"), true
		case string(key) == "shape":
			t.Shape, seen["shape"] = d.shape(t.Name), true
		case string(key) == "parameters":
			d.parameters(&t.Parameters)
		case string(key) != "data":
			d.skip()
		case seen["name"] && seen["datatype"] && seen["shape"]:
			d.fill(&d.scanner, t, datatype)
			filled, seen["data"] = true, true
		default:
			data, seen["data"] = d.scanner, true
			d.skip()
		}
	}
	for _, key := range [...]string{"name", "datatype", "shape"} {
		if !seen[key] {
			d.failf("Unable to parse '%s' of input '%s': it is missing; each input needs name, datatype, shape and data", key, t.Name)
		}
	}
	if !seen["data"] {
		d.describe(t, datatype)
		d.checkShape(t)
	} else if !filled && d.err == nil {
		d.fill(&data, t, datatype)
		d.fail(data.err)
	}
	d.locate(t, seen["data"])
}

func (s *scanner) shape(input string) []int64 {
	shape := make([]int64, 0, 4)
	for ok := s.enter('[', "a list of sizes for 'shape'"); ok; ok = s.more(']') {
		var n number
		start := s.at
		isNumber := s.number(&n)
		dim, whole := n.signed(64)
		if !isNumber || !whole {
			s.at = start
			s.failf("%s, in input '%s': expected a whole number in 'shape' but found %s", notASize, input, s.found())
		}
		if shape = append(shape, dim); len(shape) > s.limits.Rank {
			s.fail(s.limits.CheckShape(input, shape))
		}
	}
	return shape
}

func (s *scanner) describe(t *backend.Tensor, datatype []byte) {
	var err error
	t.Type, err = service.ParseDataType(t.Name, string(datatype))
	s.fail(err)
}

func (s *scanner) checkShape(t *backend.Tensor) {
	err := s.limits.CheckShape(t.Name, t.Shape)
	if err != nil && backend.CodeOf(err) == backend.InvalidArgument {
		err = fmt.Errorf("%s: %w", notASize, err)
	}
	s.fail(err)
}

func (s *scanner) fill(t *backend.Tensor) {
	if s.checkShape(t); s.err != nil {
		return
	}
	want, _ := backend.Elements(t.Shape)
	if t.Type == backend.Bytes { // Whether the count matters is up to the model.
		s.data(t, s.limits.Elements, false)
	} else if got := s.data(t, want, false); got != want {
		s.failf("Unable to parse 'data': Shape does not match true shape of 'data' field, in input '%s': %v takes %d elements, but there are %d",
			t.Name, t.Shape, want, got)
	}
}

// locate makes sure that an input's data is in exactly one place, and takes it from the tail if it is there.
func (d *decoder) locate(t *backend.Tensor, hasData bool) {
	value, binary := t.Parameters[binarySizeParameter]
	size, whole := value.(int64)
	switch shared := service.InSharedMemory(t.Parameters); {
	case d.err != nil:
	case hasData && (binary || shared) || binary && shared:
		d.failf("input '%s' can only set one of 'data', '%s' and 'shared_memory_region'", t.Name, binarySizeParameter)
	case !hasData && !binary && !shared:
		d.failf("input '%s' must set one of 'data', '%s' and 'shared_memory_region', but has none", t.Name, binarySizeParameter)
	case binary && (!whole || size < 0 || size > int64(len(d.tail))):
		d.failf("unexpected size for input '%s': %s is %v, but %d bytes are left after the JSON", t.Name, binarySizeParameter, value, len(d.tail))
	case binary:
		t.Data, t.Buffer, d.tail = d.tail[:size:size], d.owner, d.tail[size:]
		t.Buffer.Retain()
		d.call.FromJSON = false
		delete(t.Parameters, binarySizeParameter)
	}
}
