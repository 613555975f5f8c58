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
	c.FromJSON = true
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
			s.failf("input '%s' is given twice", key)
		case at >= 0:
			s.generateInput(c, config.GetInput()[at], config.GetMaxBatchSize() > 0)
		case outer && key == "parameters":
			s.generateFields(c, config, false)
		case outer && key == "id":
			c.ID = string(s.bytes("a string for 'id'"))
		default:
			s.parameter(key, &c.Parameters)
		}
	}
}

func (s *scanner) generateInput(c *service.Call, input *inference.ModelInput, batched bool) {
	c.Inputs = append(c.Inputs, backend.Tensor{Name: input.GetName(), Type: backend.DataType(input.GetDataType())})
	t := &c.Inputs[len(c.Inputs)-1]
	if t.Type == backend.Bytes && s.peek() == '{' { // An object reaches a text input as its JSON.
		start := s.at
		s.skip()
		*t = backend.NewStrings(t.Name, nil, [][]byte{s.text[start:s.at]})
		s.shapeInput(t, input, batched, 1)
		return
	}
	dry := *s
	count := dry.data(t, 0)
	t.Buffer.Release()
	s.shapeInput(t, input, batched, count)
	s.data(t, min(count, s.limits.Elements))
}

func (s *scanner) shapeInput(t *backend.Tensor, input *inference.ModelInput, batched bool, count int64) {
	var ok bool
	if t.Shape, ok = ShapeFor(input.GetDims(), batched, count); !ok {
		s.failf("input '%s' has %d elements, which do not fill its dims %v", t.Name, count, input.GetDims())
	}
	s.fail(s.limits.CheckShape(t.Name, t.Shape))
}

// ShapeFor returns the shape of one row with so many elements. The last variable dimension takes
// what the fixed ones leave, and any other is 1.
func ShapeFor(dims []int64, batched bool, count int64) ([]int64, bool) {
	var shape []int64
	if batched {
		shape = []int64{1}
	}
	variable := -1
	for _, dim := range dims {
		if dim < 0 {
			variable, dim = len(shape), 1
		}
		shape = append(shape, dim)
	}
	fixed, ok := backend.Elements(shape)
	if !ok || variable < 0 {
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
