package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/server"
)

type echo struct{}

func (echo) Info() backend.Info                                          { return backend.Info{Name: "echo"} }
func (e echo) Open(context.Context, backend.Spec) (backend.Model, error) { return e, nil }
func (echo) Finalize(context.Context) error                              { return nil }
func (echo) Close() error                                                { return nil }

func (e echo) Initialize(context.Context, backend.InstanceSpec) (backend.Instance, error) {
	return e, nil
}

func (echo) Execute(batch []*backend.Request) {
	for _, request := range batch {
		request.Reply(request.Inputs[0])
	}
}

func TestOnlyRightAnswersAreCounted(t *testing.T) {
	loopback := server.Listener{Address: "127.0.0.1:0"}
	running, err := server.Start(t.Context(), server.Options{
		Repositories: []string{"testdata"}, Backends: []backend.Backend{echo{}}, HTTP: loopback, GRPC: loopback,
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = running.Shutdown(t.Context()) })
	const size = 20000 // More than a frame, and than the first window.
	x := tensor{"x", "FP32", []int64{size}, slices.Repeat([]float64{1.5}, size)}
	off := tensor{"x", "FP32", x.Shape, append(slices.Clone(x.Data[1:]), 1.501)}
	for _, o := range []options{{protocol: "grpc"}, {protocol: "grpc", rate: 200}, {protocol: "stream"}, {protocol: "json"}} {
		for fault, c := range map[string]*testCase{
			"<nil>":                    {Model: "echo", Responses: [][]tensor{{x}}},
			"has 1.5 at 19999":         {Model: "echo", Responses: [][]tensor{{off}}},
			"gave 1 responses, want 2": {Model: "echo", Responses: [][]tensor{{x}, {x}}},
			"absent":                   {Model: "absent"},
		} {
			dial := dialGRPC
			if o.address, o.clients, c.Inputs = running.Addresses().GRPC, 2, []tensor{x}; o.protocol == "json" {
				o.address, dial = running.Addresses().HTTP, dialHTTP
			}
			clients, err := dial(&o)
			if err != nil || c.encode(o.protocol) != nil {
				t.Fatal(err)
			}
			got, err := run(clients, []*testCase{c}, &o, 10*time.Millisecond)
			if !strings.Contains(fmt.Sprint(err), fault) || (got.Answers >= 2) != (err == nil) {
				t.Errorf("%+v: %d answers and the error %v; want %s", o, got.Answers, err, fault)
			}
		}
	}
}
