package main

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/maphash"
	"math"
	"os"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/nerite-server/nerite/backend"
	pb "github.com/nerite-server/nerite/proto/inference"
)

// tolerance bounds an element's error, relative to its size where that is above 1.
const tolerance = 1e-4

// A tensor has its elements as numbers, as in the protocol's JSON.
type tensor struct {
	Name     string    `json:"name"`
	Datatype string    `json:"datatype"`
	Shape    []int64   `json:"shape"`
	Data     []float64 `json:"data"`
}

// A testCase is a request, and the outputs that each of its responses must hold.
type testCase struct {
	Model     string
	Inputs    []tensor
	Responses [][]tensor

	protocol string
	request  []byte
	seed     maphash.Seed
	verified sync.Map // Hashes of right answers, which need not be parsed again.
}

func readCases(path, protocol string) (cases []*testCase, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, &cases); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, c := range cases {
		if err := c.encode(protocol); err != nil {
			return nil, err
		}
	}
	return cases, nil
}

// encode gives the request an id, for MLServer would make up a new one for each answer.
func (c *testCase) encode(protocol string) error {
	c.protocol, c.seed = protocol, maphash.MakeSeed()
	if protocol == "json" {
		body, err := json.Marshal(map[string]any{"id": "1", "inputs": c.Inputs})
		c.request = fmt.Appendf(nil, "POST /v2/models/%s/infer HTTP/1.1\r\nHost: localhost\r\n"+
			"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", c.Model, len(body), body)
		return err
	}
	request := &pb.ModelInferRequest{ModelName: c.Model, Id: "1"}
	for _, t := range c.Inputs {
		if formats[t.Datatype].pack == nil {
			return fmt.Errorf("input %q is %s; expected FP32, INT32, UINT32 or INT64", t.Name, t.Datatype)
		}
		request.Inputs = append(request.Inputs, &pb.ModelInferRequest_InferInputTensor{Name: t.Name, Datatype: t.Datatype, Shape: t.Shape})
		request.RawInputContents = append(request.RawInputContents, formats[t.Datatype].pack(t.Data))
	}
	message, err := proto.Marshal(request)
	c.request = append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	return err
}

// A format turns numbers into raw contents, and back.
type format struct {
	pack   func([]float64) []byte
	unpack func([]byte) []float64
}

var formats = map[string]format{"FP32": formatOf[float32](), "INT32": formatOf[int32](), "UINT32": formatOf[uint32](), "INT64": formatOf[int64]()}

type number interface {
	float32 | float64 | int32 | uint32 | int64
}

func formatOf[T number]() format {
	kind := backend.NewTensor[T]("", nil, nil).Type
	return format{
		pack: func(data []float64) []byte { return backend.NewTensor("", nil, convert[T](data)).Data },
		unpack: func(raw []byte) []float64 {
			return convert[float64](backend.Values[T](&backend.Tensor{Type: kind, Data: raw}))
		},
	}
}

func convert[To, From number](values []From) []To {
	converted := make([]To, len(values))
	for i, value := range values {
		converted[i] = To(value)
	}
	return converted
}

// verify returns what is wrong with the body of an answer.
func (c *testCase) verify(body []byte) error {
	hash := maphash.Bytes(c.seed, body)
	if _, ok := c.verified.Load(hash); ok {
		return nil
	}
	responses, err := c.parse(body)
	if err != nil {
		return fmt.Errorf("model %q: %w", c.Model, err)
	}
	if len(responses) != len(c.Responses) {
		return fmt.Errorf("model %q gave %d responses, want %d", c.Model, len(responses), len(c.Responses))
	}
	for i, outputs := range c.Responses {
		for _, want := range outputs {
			if err := compare(responses[i], want); err != nil {
				return fmt.Errorf("model %q, response %d: output %q %w", c.Model, i, want.Name, err)
			}
		}
	}
	c.verified.Store(hash, nil)
	return nil
}

func compare(outputs []tensor, want tensor) error {
	at := slices.IndexFunc(outputs, func(t tensor) bool { return t.Name == want.Name })
	if at < 0 {
		return fmt.Errorf("is not among the %d that came", len(outputs))
	}
	got := outputs[at]
	if got.Datatype != want.Datatype || !slices.Equal(got.Shape, want.Shape) || len(got.Data) != len(want.Data) {
		return fmt.Errorf("is %s %v with %d elements, want %s %v", got.Datatype, got.Shape, len(got.Data), want.Datatype, want.Shape)
	}
	for i, value := range want.Data {
		if near := math.Abs(got.Data[i]-value) <= tolerance*max(1, math.Abs(value)); !near {
			return fmt.Errorf("has %v at %d, want %v", got.Data[i], i, value)
		}
	}
	return nil
}

func (c *testCase) parse(body []byte) (responses [][]tensor, err error) {
	if c.protocol == "json" {
		var response struct{ Outputs []tensor }
		err := json.Unmarshal(body, &response)
		return [][]tensor{response.Outputs}, err
	}
	for len(body) > 0 {
		if len(body) < 5 || len(body)-5 < int(binary.BigEndian.Uint32(body[1:])) {
			return nil, fmt.Errorf("a message is cut short at %d bytes", len(body))
		}
		end := 5 + int(binary.BigEndian.Uint32(body[1:]))
		streamed := &pb.ModelStreamInferResponse{InferResponse: &pb.ModelInferResponse{}}
		var message proto.Message = streamed.InferResponse
		if c.protocol == "stream" {
			message = streamed
		}
		if err := proto.Unmarshal(body[5:end], message); err != nil {
			return nil, err
		}
		if streamed.GetErrorMessage() != "" {
			return nil, fmt.Errorf("the stream says: %s", streamed.GetErrorMessage())
		}
		responses, body = append(responses, outputsOf(streamed.GetInferResponse())), body[end:]
	}
	return responses, nil
}

func outputsOf(response *pb.ModelInferResponse) (outputs []tensor) {
	for i, o := range response.GetOutputs() {
		t := tensor{Name: o.GetName(), Datatype: o.GetDatatype(), Shape: o.GetShape()}
		if f, ok := formats[t.Datatype]; ok && i < len(response.GetRawOutputContents()) {
			t.Data = f.unpack(response.GetRawOutputContents()[i])
		}
		outputs = append(outputs, t)
	}
	return outputs
}
