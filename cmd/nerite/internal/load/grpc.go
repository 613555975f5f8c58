package load

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/proto/inference"
)

type grpcTransport struct {
	Target
	connection *grpc.ClientConn
	service    inference.GRPCInferenceServiceClient
}

// callHeaders go with every call.
type callHeaders map[string]string

func (h callHeaders) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return h, nil
}

func (callHeaders) RequireTransportSecurity() bool { return false }

func newGRPC(address *url.URL, target Target, headers http.Header) (transport, error) {
	security, sent := insecure.NewCredentials(), callHeaders{}
	if address.Scheme == "grpcs" {
		security = credentials.NewTLS(nil)
	}
	for name := range headers {
		sent[name] = headers.Get(name)
	}
	connection, err := grpc.NewClient("passthrough:///"+address.Host, grpc.WithTransportCredentials(security), grpc.WithNoProxy(),
		grpc.WithPerRPCCredentials(sent), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
	return &grpcTransport{target, connection, inference.NewGRPCInferenceServiceClient(connection)}, err
}

func (g *grpcTransport) metadata(ctx context.Context) (*inference.ModelMetadataResponse, error) {
	return g.service.ModelMetadata(ctx, &inference.ModelMetadataRequest{Name: g.Model, Version: g.Version})
}

func (g *grpcTransport) config(ctx context.Context) (*inference.ModelConfig, error) {
	response, err := g.service.ModelConfig(ctx, &inference.ModelConfigRequest{Name: g.Model, Version: g.Version})
	return response.GetConfig(), err
}

func (g *grpcTransport) statistics(ctx context.Context) (*inference.ModelStatisticsResponse, error) {
	return g.service.ModelStatistics(ctx, &inference.ModelStatisticsRequest{Name: g.Model, Version: g.Version})
}

func (g *grpcTransport) close() { _ = g.connection.Close() } // It fails only when it is closed already.

func (g *grpcTransport) prepare(r Request, decoupled bool) (call, error) {
	message, err := g.encode(r)
	if err != nil {
		return nil, err
	}
	if decoupled {
		message.Parameters["triton_enable_empty_final_response"], _ = parameter(true)
		return func(ctx context.Context) error { return g.stream(ctx, message) }, nil
	}
	return func(ctx context.Context) error {
		_, err := g.service.ModelInfer(ctx, message)
		return err
	}, nil
}

// stream waits for the last of a decoupled model's responses.
func (g *grpcTransport) stream(ctx context.Context, message *inference.ModelInferRequest) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := g.service.ModelStreamInfer(ctx)
	if err != nil {
		return err
	}
	_ = stream.Send(message) // Recv gives the cause of a failure.
	for {
		switch response, err := stream.Recv(); {
		case err != nil:
			return err
		case response.GetErrorMessage() != "":
			return errors.New(response.GetErrorMessage())
		case response.GetInferResponse().GetParameters()["triton_final_response"].GetBoolParam():
			return nil
		}
	}
}

func (g *grpcTransport) encode(r Request) (*inference.ModelInferRequest, error) {
	message := &inference.ModelInferRequest{
		ModelName: g.Model, ModelVersion: g.Version, Id: r.ID, Parameters: map[string]*inference.InferParameter{},
	}
	for _, input := range r.Inputs {
		data, err := input.pack()
		if err != nil {
			return nil, err
		}
		message.Inputs = append(message.Inputs, &inference.ModelInferRequest_InferInputTensor{Name: input.Name, Datatype: input.Datatype, Shape: input.Shape})
		message.RawInputContents = append(message.RawInputContents, data)
	}
	for _, output := range r.Outputs {
		message.Outputs = append(message.Outputs, &inference.ModelInferRequest_InferRequestedOutputTensor{Name: output.Name})
	}
	for name, value := range r.Parameters {
		var ok bool
		if message.Parameters[name], ok = parameter(value); !ok {
			return nil, fmt.Errorf("parameter %q is %v; expected a text, a number, true or false", name, value)
		}
	}
	return message, nil
}

func parameter(value any) (*inference.InferParameter, bool) {
	p := &inference.InferParameter{}
	switch value := value.(type) {
	case bool:
		p.ParameterChoice = &inference.InferParameter_BoolParam{BoolParam: value}
	case string:
		p.ParameterChoice = &inference.InferParameter_StringParam{StringParam: value}
	case json.Number:
		if whole, err := value.Int64(); err == nil {
			p.ParameterChoice = &inference.InferParameter_Int64Param{Int64Param: whole}
		} else if fraction, err := value.Float64(); err == nil {
			p.ParameterChoice = &inference.InferParameter_DoubleParam{DoubleParam: fraction}
		}
	}
	return p, p.GetParameterChoice() != nil
}

// Infer sends one request over gRPC, and returns its outputs.
func (c *Client) Infer(ctx context.Context, r Request) ([]backend.Tensor, error) {
	g, ok := c.transport.(*grpcTransport)
	if !ok {
		return nil, errors.New("outputs are read only over gRPC")
	}
	message, err := g.encode(r)
	if err != nil {
		return nil, err
	}
	response, err := g.service.ModelInfer(ctx, message)
	var outputs []backend.Tensor
	for i, data := range response.GetRawOutputContents() {
		output := response.GetOutputs()[i]
		kind, _ := backend.ParseDataType(output.GetDatatype())
		outputs = append(outputs, backend.Tensor{Name: output.GetName(), Type: kind, Shape: output.GetShape(), Data: data})
	}
	return outputs, err
}
