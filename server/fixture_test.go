package server_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/backend/ensemble"
	"github.com/nerite-server/nerite/backend/repeat"
	pb "github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/server"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A behaviour is a Go model that the test writes in place, under the name of its backend.
type behaviour struct {
	name    string
	execute func(*scripted, *backend.Request)
	alive   atomic.Int32 // Instances that are initialized and not finalized.
}

type scripted struct {
	*behaviour
	spec backend.Spec
	host backend.Host
}

func (b *behaviour) Info() backend.Info { return backend.Info{Name: b.name} }

func (b *behaviour) Open(_ context.Context, spec backend.Spec) (backend.Model, error) {
	return &scripted{behaviour: b, spec: spec}, nil
}

func (s *scripted) Initialize(_ context.Context, spec backend.InstanceSpec) (backend.Instance, error) {
	s.alive.Add(1)
	return &scripted{s.behaviour, s.spec, spec.Host}, nil
}

func (s *scripted) Execute(batch []*backend.Request) {
	for _, request := range batch {
		s.execute(s, request)
	}
}

func (s *scripted) Finalize(context.Context) error { s.alive.Add(-1); return nil }
func (s *scripted) Close() error                   { return nil }

func (s *scripted) parameter(key string) string {
	return s.spec.Config.GetParameters()[key].GetStringValue()
}

func xOf(request *backend.Request) int32 { return backend.Values[int32](request.Input("x"))[0] }

func scalar(name string, value int32) backend.Tensor {
	return backend.NewTensor(name, []int64{1}, []int32{value})
}

const xToY = `input { name: "x" data_type: TYPE_INT32 dims: 1 } output { name: "y" data_type: TYPE_INT32 dims: 1 }
`

// adding is the config of a model that answers x with x + n.
func adding(n int, extra string) string {
	return fmt.Sprintf(`backend: "add" parameters { key: "n" value { string_value: %q } } %s%s`, strings.Repeat("+", n), xToY, extra)
}

type fixture struct {
	*server.Server
	pb.GRPCInferenceServiceClient
	t     *testing.T
	dir   string
	adder *behaviour
}

func newFixture(t *testing.T, configs map[string]string) *fixture {
	f := &fixture{t: t, dir: t.TempDir(), adder: &behaviour{name: "add", execute: func(s *scripted, r *backend.Request) {
		r.Reply(scalar("y", xOf(r)+int32(len(s.parameter("n")))))
	}}}
	for name, config := range configs {
		f.write(name+"/config.pbtxt", config)
	}
	return f
}

func (f *fixture) write(path, content string) {
	f.t.Helper()
	path = filepath.Join(f.dir, path)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) tryStart(options server.Options) (err error) {
	options.Repositories = append(options.Repositories, f.dir)
	options.Backends = append(options.Backends, f.adder, ensemble.New(), repeat.New())
	options.GRPC.Address, options.HTTP.Address = "127.0.0.1:0", "127.0.0.1:0"
	if f.Server, err = server.Start(f.t.Context(), options); err != nil {
		return err
	}
	connection, err := grpc.NewClient(f.Addresses().GRPC, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(1<<16), grpc.WithStaticConnWindowSize(1<<20))
	f.GRPCInferenceServiceClient = pb.NewGRPCInferenceServiceClient(connection)
	f.t.Cleanup(func() {
		connection.Close()
		ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
		defer cancel()
		if err := f.Shutdown(ctx); err != nil || f.adder.alive.Load() != 0 {
			f.t.Errorf("shutdown: %v, with %d instances left", err, f.adder.alive.Load())
		}
	})
	return err
}

func (f *fixture) start(options server.Options) *fixture {
	f.t.Helper()
	if err := f.tryStart(options); err != nil {
		f.t.Fatal(err)
	}
	return f
}

func with(backends ...backend.Backend) server.Options { return server.Options{Backends: backends} }

func message(model string, inputs ...backend.Tensor) *pb.ModelInferRequest {
	request := &pb.ModelInferRequest{ModelName: model, Parameters: map[string]*pb.InferParameter{}}
	for _, t := range inputs {
		request.Inputs = append(request.Inputs, &pb.ModelInferRequest_InferInputTensor{Name: t.Name, Datatype: t.Type.String(), Shape: t.Shape})
		request.RawInputContents = append(request.RawInputContents, t.Data)
	}
	return request
}

func inSequence(request *pb.ModelInferRequest, id int64, start, end bool) *pb.ModelInferRequest {
	request.Parameters["sequence_id"] = &pb.InferParameter{ParameterChoice: &pb.InferParameter_Int64Param{Int64Param: id}}
	request.Parameters["sequence_start"] = &pb.InferParameter{ParameterChoice: &pb.InferParameter_BoolParam{BoolParam: start}}
	request.Parameters["sequence_end"] = &pb.InferParameter{ParameterChoice: &pb.InferParameter_BoolParam{BoolParam: end}}
	return request
}

// summary writes a response as "y[1]=[5]", or gives the error.
func summary(response *pb.ModelInferResponse, err error) string {
	if err != nil {
		return err.Error()
	}
	var parts []string
	for i, output := range response.GetOutputs() {
		values := backend.Values[int32](&backend.Tensor{Type: backend.Int32, Data: response.RawOutputContents[i]})
		parts = append(parts, fmt.Sprint(output.Name, output.Shape, values))
	}
	return strings.NewReplacer(" [", "[", "] [", "]=[").Replace(strings.Join(parts, " "))
}

func (f *fixture) send(request *pb.ModelInferRequest) string {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	return summary(f.ModelInfer(ctx, request))
}

func (f *fixture) ask(model string, x int32) string { return f.send(message(model, scalar("x", x))) }

// streamed returns every reply of a stream of the requests.
func (f *fixture) streamed(requests ...*pb.ModelInferRequest) (replies []string) {
	f.t.Helper()
	stream := f.openStream(f.t.Context(), requests...)
	f.must(stream.CloseSend())
	for reply, err := stream.Recv(); err == nil; reply, err = stream.Recv() {
		replies = append(replies, reply.ErrorMessage+summary(reply.InferResponse, nil))
	}
	return replies
}

func (f *fixture) openStream(ctx context.Context, requests ...*pb.ModelInferRequest) pb.GRPCInferenceService_ModelStreamInferClient {
	f.t.Helper()
	stream, err := f.ModelStreamInfer(ctx)
	f.must(err)
	for _, request := range requests {
		f.must(stream.Send(request))
	}
	return stream
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) expect(got string, wants ...string) {
	f.t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			f.t.Errorf("got %q, want it to hold %q", got, want)
		}
	}
}

func (f *fixture) eventually(what string, condition func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatalf("still not true: %s; the index is %s", what, f.index())
		}
	}
}

func (f *fixture) index() string {
	models, err := f.Models(f.t.Context())
	f.must(err)
	return fmt.Sprint(models)
}

func (f *fixture) load(model string) error {
	_, err := f.RepositoryModelLoad(f.t.Context(), &pb.RepositoryModelLoadRequest{ModelName: model})
	return err
}
