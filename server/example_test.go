package server_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/server"
)

// doubler is a backend, its model and its instance in one, since it keeps no state.
type doubler struct{}

func (doubler) Info() backend.Info { return backend.Info{Name: "doubler"} }

func (d doubler) Open(context.Context, backend.Spec) (backend.Model, error) { return d, nil }

func (d doubler) Initialize(context.Context, backend.InstanceSpec) (backend.Instance, error) {
	return d, nil
}

func (doubler) Execute(batch []*backend.Request) {
	for _, request := range batch {
		x := request.Input("x")
		var y []float32
		for _, value := range backend.Values[float32](x) {
			y = append(y, 2*value)
		}
		request.Reply(backend.NewTensor("y", x.Shape, y))
	}
}

func (doubler) Finalize(context.Context) error { return nil }

func (doubler) Close() error { return nil }

// A program embeds the server and adds a Go model. testdata/models/double/config.pbtxt declares
// the tensors and names the backend. To serve ONNX models as well, add onnx.New to the list.
func Example() {
	ctx := context.Background()
	running, err := server.Start(ctx, server.Options{
		Repositories: []string{"testdata/models"},
		Backends:     []backend.Backend{doubler{}},
		HTTP:         server.Listener{Address: "127.0.0.1:0"},
	})
	if err != nil {
		log.Fatal(err)
	}

	reply, err := http.Post("http://"+running.Addresses().HTTP+"/v2/models/double/infer", "application/json",
		strings.NewReader(`{"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1.5, 4]}]}`))
	if err != nil {
		log.Fatal(err)
	}
	defer reply.Body.Close()
	_, err = io.Copy(os.Stdout, reply.Body)
	fmt.Println("\nerrors:", err, running.Shutdown(ctx))
	// Output:
	// {"model_name":"double","model_version":"1","outputs":[{"name":"y","datatype":"FP32","shape":[1,2],"data":[3,8]}]}
	// errors: <nil> <nil>
}
