package grpcapi

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/nerite-server/nerite/backend"
	pb "github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/server/internal/service"
)

var testLimits = &service.Limits{Rank: 32, Tensors: 1024, Elements: 1 << 30}

func plain(parameters map[string]*pb.InferParameter) backend.Parameters {
	result := backend.Parameters{}
	for key, parameter := range parameters {
		for _, value := range parameter.ProtoReflect().Range {
			result[key] = value.Interface()
		}
	}
	return result
}

// same compares by text, which sorts maps and takes NaN, nil and empty as they should be taken.
func same(t *testing.T, what string, got, want any) {
	t.Helper()
	text := func(value any) string {
		if parameters, ok := value.(backend.Parameters); ok && len(parameters) > 0 {
			typed := map[string]string{}
			for key, each := range parameters {
				typed[key] = fmt.Sprintf("%T %v", each, each)
			}
			value = typed
		}
		return fmt.Sprint(value)
	}
	if text(got) != text(want) {
		t.Fatalf("%s: got %s, want %s", what, text(got), text(want))
	}
}

func decodeInPieces(wire []byte, size int) *request {
	var pieces mem.BufferSlice
	for piece := range slices.Chunk(wire, size) {
		pieces = append(pieces, mem.SliceBuffer(piece))
	}
	r := &request{limits: testLimits}
	r.decode(pieces)
	return r
}

func seedRequests() (wires [][]byte) {
	parameters := map[string]*pb.InferParameter{
		"a": {ParameterChoice: &pb.InferParameter_BoolParam{BoolParam: true}},
		"b": {ParameterChoice: &pb.InferParameter_Int64Param{Int64Param: -3}},
		"c": {ParameterChoice: &pb.InferParameter_StringParam{StringParam: strings.Repeat("é", 100)}},
		"d": {ParameterChoice: &pb.InferParameter_DoubleParam{DoubleParam: 0.5}},
		"e": {ParameterChoice: &pb.InferParameter_Uint64Param{Uint64Param: 1 << 63}},
	}
	type input = pb.ModelInferRequest_InferInputTensor
	for _, message := range []*pb.ModelInferRequest{
		{
			ModelName: "m", ModelVersion: "1", Id: "r", Parameters: parameters,
			Inputs:           []*input{{Name: "x", Datatype: "INT16", Shape: []int64{1, 2}, Parameters: parameters}, {Name: "y", Datatype: "BYTES"}},
			Outputs:          []*pb.ModelInferRequest_InferRequestedOutputTensor{{Name: "z", Parameters: parameters}},
			RawInputContents: [][]byte{{1, 2, 3, 4}, {}},
		},
		{Inputs: []*input{{Name: "x", Datatype: "INT8", Shape: []int64{2}, Contents: &pb.InferTensorContents{IntContents: []int32{-1, 5}}}}},
		{Inputs: []*input{{Name: "x", Datatype: "BYTES", Shape: []int64{1}, Contents: &pb.InferTensorContents{BytesContents: [][]byte{{0}}}}}},
	} {
		wire, _ := proto.Marshal(message)
		wires = append(wires, wire)
	}
	return wires
}

// FuzzCodec holds our decoder to the stock one, and sends what it read back through our encoder.
func FuzzCodec(f *testing.F) {
	for _, wire := range seedRequests() {
		f.Add(wire, uint8(0))
		f.Add(wire, uint8(255))
	}
	f.Fuzz(func(t *testing.T, wire []byte, pieceSize uint8) {
		r := decodeInPieces(wire, int(pieceSize)*int(pieceSize)+1)
		defer r.Close()
		var stock pb.ModelInferRequest
		stockErr := proto.Unmarshal(wire, &stock)
		if stockErr != nil && r.err == nil || stockErr == nil && errors.Is(r.err, errMalformed) {
			t.Fatalf("%x: our error is %v, and the stock one %v", wire, r.err, stockErr)
		}
		if r.err != nil {
			return
		}
		same(t, "identity", []string{r.Model, r.Version, r.ID}, []string{stock.ModelName, stock.ModelVersion, stock.Id})
		same(t, "parameters", r.Parameters, plain(stock.Parameters))
		same(t, "counts", []int{len(r.Inputs), len(r.Outputs)}, []int{len(stock.Inputs), len(stock.Outputs)})
		for i, output := range stock.Outputs {
			same(t, "output", r.Outputs[i], output.Name)
		}
		raw := stock.RawInputContents
		for i, input := range stock.Inputs {
			got := r.Inputs[i]
			same(t, "input", []any{got.Name, got.Type, got.Shape}, []any{input.Name, input.Datatype, input.Shape})
			same(t, "its parameters", got.Parameters, plain(input.Parameters))
			if len(raw) > 0 && !service.InSharedMemory(got.Parameters) {
				same(t, "its data", got.Data, raw[0])
				raw = raw[1:]
			}
		}
		checkEncoding(t, &r.Call, &backend.Response{Outputs: r.Inputs, Parameters: r.Parameters})
	})
}

func checkEncoding(t *testing.T, c *service.Call, response *backend.Response) {
	t.Helper()
	var unary pb.ModelInferResponse
	var streamed pb.ModelStreamInferResponse
	for i, target := range []proto.Message{&unary, &streamed} {
		parts, _ := encode(c, response, i == 1)
		message := mem.BufferSlice(parts)
		if err := proto.Unmarshal(message.Materialize(), target); err != nil {
			t.Fatal(err)
		}
		message.Free()
	}
	same(t, "identity", []string{unary.ModelName, unary.ModelVersion, unary.Id}, []string{c.Model, c.Version, c.ID})
	same(t, "parameters", plain(unary.Parameters), response.Parameters)
	same(t, "outputs", len(unary.Outputs), len(response.Outputs))
	for i, want := range response.Outputs {
		got := unary.Outputs[i]
		same(t, "output", []any{got.Name, got.Datatype, got.Shape}, []any{want.Name, want.Type, want.Shape})
		same(t, "its parameters", plain(got.Parameters), want.Parameters)
		if !bytes.Equal(unary.RawOutputContents[i], want.Data) {
			t.Fatalf("output %d has other bytes", i)
		}
	}
	delete(unary.Parameters, "triton_final_response")
	if delete(streamed.InferResponse.Parameters, "triton_final_response"); !proto.Equal(&unary, streamed.InferResponse) {
		t.Fatalf("the stream has %v, and the call %v", streamed.InferResponse, &unary)
	}
}

func TestLargeOutputsAreLentUntilTheTransportFreesThem(t *testing.T) {
	freed := false
	data := bytes.Repeat([]byte{7}, 100_000)
	big := backend.Tensor{Name: "big", Type: backend.Uint8, Shape: []int64{100_000}, Data: data, Buffer: backend.WrapBuffer(data, func() { freed = true })}
	small := backend.NewTensor("small", []int64{1}, []int32{5})
	response := &backend.Response{Outputs: []backend.Tensor{small, big, small, big}}
	checkEncoding(t, &service.Call{Model: "m"}, response)

	parts, _ := encode(&service.Call{}, response, false)
	message := mem.BufferSlice(parts)
	if !slices.ContainsFunc(message, func(b mem.Buffer) bool { return &b.ReadOnlyData()[0] == &data[0] }) {
		t.Error("the output was copied")
	}
	if big.Buffer.Release(); freed {
		t.Fatal("freed before it was sent")
	}
	if message.Free(); !freed {
		t.Error("not freed after it was sent")
	}
}

func TestTypedContentsMustFitTheDatatype(t *testing.T) {
	for datatype, want := range map[string]string{
		"INT8": "element 1 of input 'x' is 300", "FP32": "has int_contents; expected fp32_contents", "FP16": "expected raw_input_contents",
	} {
		wire, _ := proto.Marshal(&pb.ModelInferRequest{Inputs: []*pb.ModelInferRequest_InferInputTensor{
			{Name: "x", Datatype: datatype, Shape: []int64{2}, Contents: &pb.InferTensorContents{IntContents: []int32{1, 300}}},
		}})
		if r := decodeInPieces(wire, 1000); r.err == nil || !strings.Contains(r.err.Error(), want) {
			t.Errorf("%s: got %v, want %q", datatype, r.err, want)
		}
	}
}
