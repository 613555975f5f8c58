package load

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/textfile"
	"github.com/nerite-server/nerite/proto/inference"
)

// maxElements bounds a generated input.
const maxElements = 1 << 24

// A Request is the body of an inference request, as HTTP carries it.
type Request struct {
	ID      string   `json:"id,omitempty"`
	Inputs  []Tensor `json:"inputs"`
	Outputs []struct {
		Name string `json:"name"`
	} `json:"outputs,omitempty"`
	Parameters map[string]any `json:"parameters,omitempty"`
}

// A Tensor is one input of a Request. Its elements are json.Numbers, strings or booleans, and may be nested.
type Tensor struct {
	Name     string  `json:"name"`
	Datatype string  `json:"datatype"`
	Shape    []int64 `json:"shape"`
	Data     []any   `json:"data"`
}

// ReadRequests reads a file with one request, or with several one after another, such as one a line.
func ReadRequests(path string) (requests []Request, err error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	const expected = `expected bodies such as {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}]}, one after another`
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	decoder.DisallowUnknownFields()
	for {
		var r Request
		err := decoder.Decode(&r)
		if errors.Is(err, io.EOF) && len(requests) > 0 {
			return requests, nil
		}
		if errors.Is(err, io.EOF) || err == nil && len(r.Inputs) == 0 {
			err = errors.New("there are no inputs")
		}
		if err != nil {
			return nil, fmt.Errorf("%s, request %d: %w; %s", path, len(requests)+1, err, expected)
		}
		for _, input := range r.Inputs {
			if _, err := input.pack(); err != nil {
				return nil, fmt.Errorf("%s, request %d: %w", path, len(requests)+1, err)
			}
		}
		requests = append(requests, r)
	}
}

// Generate makes up a request for the client's model: fractions from 0 to 1, ones for whole numbers,
// since they are valid as token ids, masks and counts alike, and a short text. A dimension of any
// size gets the size 1, unless one of shapes, each NAME:SIZE,SIZE..., gives the input's whole shape.
func (c *Client) Generate(shapes []string) (Request, error) {
	given, err := parseShapes(shapes)
	if err != nil {
		return Request{}, err
	}
	var r Request
	var names []string
	random := rand.New(rand.NewPCG(1, 1))
	for _, input := range c.meta.GetInputs() {
		names = append(names, input.GetName())
		shape, ok := given[input.GetName()]
		if delete(given, input.GetName()); !ok {
			if c.isOptional(input.GetName()) {
				continue
			}
			shape = smallest(input.GetShape())
		}
		count, ok := backend.Elements(shape)
		if !ok || count > maxElements {
			return r, fmt.Errorf("input %q would have the shape %v; expected at most %d elements", input.GetName(), shape, maxElements)
		}
		data := make([]any, count)
		for i := range data {
			data[i] = element(input.GetDatatype(), random)
		}
		r.Inputs = append(r.Inputs, Tensor{input.GetName(), input.GetDatatype(), shape, data})
	}
	if len(given) > 0 {
		return r, fmt.Errorf("--shape names %q, but the model's inputs are %q", slices.Sorted(maps.Keys(given)), names)
	}
	return r, nil
}

func (c *Client) isOptional(name string) bool {
	return slices.ContainsFunc(c.settings.GetInput(), func(in *inference.ModelInput) bool { return in.GetName() == name && in.GetOptional() })
}

func smallest(dims []int64) []int64 {
	shape := make([]int64, len(dims))
	for i, dim := range dims {
		if shape[i] = dim; dim < 0 {
			shape[i] = 1
		}
	}
	return shape
}

func element(datatype string, random *rand.Rand) any {
	switch datatype {
	case "BOOL":
		return true
	case "BYTES":
		return "hello world"
	case "FP16", "BF16", "FP32", "FP64":
		return json.Number(strconv.FormatFloat(random.Float64(), 'f', 4, 64))
	}
	return json.Number("1")
}

func parseShapes(texts []string) (map[string][]int64, error) {
	shapes := map[string][]int64{}
	for _, text := range texts {
		var shape []int64
		colon := strings.LastIndex(text, ":") // TensorFlow's names have one of their own.
		if colon < 0 || json.Unmarshal([]byte("["+text[colon+1:]+"]"), &shape) != nil {
			return nil, fmt.Errorf("--shape is %q; expected an input's name and whole shape, such as input_ids:1,128", text)
		}
		shapes[text[:colon]] = shape
	}
	return shapes, nil
}

// asSequence makes a request the whole of a sequence of its own, unless it belongs to one.
func asSequence(r Request, id int, batching *inference.ModelSequenceBatching) Request {
	if batching == nil || r.Parameters["sequence_id"] != nil {
		return r
	}
	parameters := map[string]any{"sequence_id": json.Number(strconv.Itoa(id)), "sequence_start": true, "sequence_end": true}
	for _, input := range batching.GetControlInput() {
		for _, control := range input.GetControl() {
			if control.GetDataType() == inference.DataType_TYPE_STRING {
				parameters["sequence_id"] = strconv.Itoa(id)
			}
		}
	}
	maps.Copy(parameters, r.Parameters)
	r.Parameters = parameters
	return r
}
