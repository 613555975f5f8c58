package v2json

import (
	"slices"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/server/internal/service"
)

// DecodeGenerate reads the body of a generate call. A field that names an input becomes that
// tensor, also inside "parameters", and any other a request parameter.
func DecodeGenerate(c *service.Call, body []byte, config *inference.ModelConfig, limits *service.Limits) error {
	s := newScanner(body, limits)
	c.FromJSON, s.memory = true, c
	s.generateFields(c, config, true)
	s.end()
	return s.err
}

func (s *scanner) generateFields(c *service.Call, config *inference.ModelConfig, outer bool) {
	for ok := s.enter('{', "an object"); ok; ok = s.more('}') {
		key := string(s.key())
		at := slices.IndexFunc(config.GetInput(), func(input *inference.ModelInput) bool { return input.GetName() == key })
		switch {
		case s.word("null"):
		case at >= 0 && c.Input(key) != nil:
			s.failf("input '%s' already exists in request", key)
		case at >= 0:
			s.generateInput(c, config.GetInput()[at], config.GetMaxBatchSize() > 0)
		case outer && key == "parameters" && s.peek() != '{':
			s.failf("Expected JSON object for keyword: 'parameters', but it begins %s", s.found())
		case outer && key == "parameters":
			s.generateFields(c, config, false)
		case outer && key == "id":
			c.ID = string(s.bytes("a string for 'id'"))
		case outer:
			s.parameter("", key, &c.Parameters)
		default:
			s.parameter("Converting keyword: 'parameters': ", key, &c.Parameters)
		}
	}
}

func (s *scanner) generateInput(c *service.Call, input *inference.ModelInput, batched bool) {
	c.Inputs = append(c.Inputs, backend.Tensor{Name: input.GetName(), Type: backend.DataType(input.GetDataType())})
	t := &c.Inputs[len(c.Inputs)-1]
	dims := input.GetDims()
	if batched {
		dims = slices.Concat([]int64{-1}, dims)
	}
	dry := *s
	nesting, even := dry.measure()
	count, _ := backend.Elements(nesting)
	fits := true
	switch {
	case dry.err != nil:
		s.fail(dry.err)
	case !even:
		s.failf("the lists of input '%s' differ in length or depth; expected a flat list, or lists of one length", t.Name)
	case len(nesting) > 1 && backend.Fits(dims, nesting):
		t.Shape = nesting
	case len(nesting) > 1 && batched && backend.Fits(dims[1:], nesting):
		t.Shape = slices.Concat([]int64{1}, nesting)
	default:
		t.Shape, fits = ShapeFor(dims, count)
	}
	if !fits {
		s.failf("The schema can not convert input '%s' to tensor with proper shape: %d elements do not fill %v", t.Name, count, dims)
	}
	if s.fail(s.limits.CheckShape(t.Name, t.Shape)); s.err == nil {
		s.data(t, count, true)
	}
}

// measure passes over a value, and returns the shape of its lists and whether they all have it.
func (s *scanner) measure() (shape []int64, even bool) {
	if s.peek() != '[' {
		s.skip()
		return nil, true
	}
	var count int64
	var first []int64
	even = true
	for ok := s.enter('[', ""); ok; ok = s.more(']') {
		inner, innerEven := s.measure()
		if count++; count == 1 {
			first = inner
		}
		even = even && innerEven && slices.Equal(inner, first)
	}
	return append([]int64{count}, first...), even
}

// ShapeFor returns the shape that has so many elements. The last variable dimension takes what the
// fixed ones leave, and any other is 1.
func ShapeFor(dims []int64, count int64) ([]int64, bool) {
	shape, variable := slices.Clone(dims), -1
	for i, dim := range dims {
		if dim < 0 {
			shape[i], variable = 1, i
		}
	}
	fixed, ok := backend.Elements(shape)
	if !ok || variable < 0 || fixed == 0 {
		return shape, ok && count == fixed
	}
	shape[variable] = count / fixed
	return shape, count%fixed == 0
}

// AppendGenerate appends one response of a generate call: each output is a field, bare if it has
// one element. Text that is not UTF-8, such as a token that ends inside a character, gets U+FFFD.
func AppendGenerate(b []byte, c *service.Call, response *backend.Response) []byte {
	b = appendIdentity(b, c)
	if len(response.Parameters) > 0 {
		b = append(appendParameters(append(b, `,"parameters":{`...), response.Parameters), '}')
	}
	for i := range response.Outputs {
		t := &response.Outputs[i]
		b = append(appendString(append(b, ','), t.Name), ':')
		if count, _ := backend.Elements(t.Shape); count == 1 {
			b = appendElements(b, t)
		} else {
			b = append(appendElements(append(b, '['), t), ']')
		}
	}
	return append(b, '}')
}
