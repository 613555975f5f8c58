package python

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/protobuf/encoding/prototext"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/proto/inference"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const testTimeout = 30 * time.Second

// A fixture is a backend with real workers, and a host that passes their calls to infer.
type fixture struct {
	backend.Host
	t        testing.TB
	backend  backend.Backend
	registry *prometheus.Registry
	logs     *observer.ObservedLogs
	log      *zap.Logger
	infer    func(model string, request *backend.Request) error
}

func newFixture(t testing.TB) *fixture {
	t.Helper()
	interpreter, err := FindInterpreter("../../bin/nerite-env")
	if err != nil {
		t.Fatalf("run `make build` first: %v", err)
	}
	core, logs := observer.New(zap.DebugLevel)
	r := &fixture{t: t, registry: prometheus.NewRegistry(), logs: logs, log: zap.New(core)}
	if r.backend, err = New(Options{Interpreter: interpreter, Log: r.log}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		for _, entry := range logs.All() {
			if t.Failed() {
				t.Log(entry.Message)
			}
		}
	})
	return r
}

func (r *fixture) Metrics() prometheus.Registerer { return r.registry }

func (r *fixture) Config(string, int64) (*inference.ModelConfig, error) { return nil, nil }

func (r *fixture) Infer(model string, _ int64, request *backend.Request) error {
	return r.infer(model, request)
}

const (
	decoupled = "model_transaction_policy { decoupled: true }"
	preamble  = `
import asyncio, ctypes, json, os, subprocess, sys, threading, time, traceback
import numpy as np
import triton_python_backend_utils as pb

FINAL = pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL
def x(request): return pb.get_input_tensor_by_name(request, "x").as_numpy().item()
def y(value): return pb.InferenceResponse([pb.Tensor("y", np.int64([value]))])

class TritonPythonModel:
`
)

// A served is one initialized instance.
type served struct {
	backend.Instance
	t      testing.TB
	health chan error
	close  func()
}

// load serves a class with these methods.
func (r *fixture) load(config, methods string) (*served, error) {
	return r.loadWithin(r.t.Context(), config, methods)
}

func (r *fixture) loadWithin(ctx context.Context, config, methods string) (*served, error) {
	spec := backend.Spec{
		Config: new(inference.ModelConfig), Version: 1, Complete: true, Log: r.log, Host: r,
		Dir: filepath.Join(r.t.TempDir(), "m"),
	}
	spec.VersionDir = filepath.Join(spec.Dir, "1")
	check(r.t, prototext.Unmarshal([]byte(`name: "m" default_model_filename: "model.py" `+config), spec.Config))
	check(r.t, os.MkdirAll(spec.VersionDir, 0o755))
	source := preamble + strings.ReplaceAll(methods, "\n", "\n    ") + "\n"
	check(r.t, os.WriteFile(filepath.Join(spec.VersionDir, "model.py"), []byte(source), 0o644))

	m, err := r.backend.Open(ctx, spec)
	if err != nil {
		return nil, err
	}
	s := &served{t: r.t, health: make(chan error, 100)}
	s.Instance, err = m.Initialize(ctx, backend.InstanceSpec{
		Name: "m_0", Kind: inference.ModelInstanceGroup_KIND_CPU, Host: r, SetHealth: func(err error) { s.health <- err },
	})
	if err != nil {
		check(r.t, m.Close())
		return nil, err
	}
	s.close = sync.OnceFunc(func() {
		ctx, cancel := context.WithTimeout(context.Background(), testTimeout)
		defer cancel()
		check(r.t, s.Finalize(ctx))
		check(r.t, m.Close())
	})
	r.t.Cleanup(s.close)
	return s, nil
}

func (r *fixture) serve(config, methods string) *served {
	r.t.Helper()
	s, err := r.load(config, methods)
	check(r.t, err)
	return s
}

func (r *fixture) awaitLog(part string) {
	r.t.Helper()
	eventually(r.t, "the log to mention "+part, func() bool { return r.logs.FilterMessageSnippet(part).Len() > 0 })
}

// A caller collects the responses to one request. A full channel is a slow client.
type caller struct {
	*backend.Request
	t         testing.TB
	responses chan backend.Response
	cancel    context.CancelFunc
}

func newCaller(t testing.TB, inputs ...backend.Tensor) *caller {
	ctx, cancel := context.WithCancel(t.Context())
	c := &caller{t: t, responses: make(chan backend.Response, 1), cancel: cancel}
	c.Request = &backend.Request{Context: ctx, Inputs: inputs, Sender: backend.SenderFunc(func(response backend.Response) {
		backend.Retain(response.Outputs)
		select {
		case c.responses <- response:
		case <-t.Context().Done():
		}
	})}
	return c
}

func (c *caller) next() backend.Response {
	c.t.Helper()
	return receive(c.t, c.responses)
}

// y returns the number in the next response.
func (c *caller) y() int64 {
	c.t.Helper()
	response := c.next()
	check(c.t, response.Err)
	return backend.Values[int64](&response.Outputs[0])[0]
}

func number(name string, value int64) backend.Tensor {
	return backend.NewTensor(name, []int64{1}, []int64{value})
}

// ask executes a request for x.
func (s *served) ask(x int64) *caller {
	c := newCaller(s.t, number("x", x))
	s.Execute([]*backend.Request{c.Request})
	return c
}

// await waits for a condition on the worker's state, which it tests under the worker's lock.
func (s *served) await(what string, condition func(*worker) bool) {
	s.t.Helper()
	w := s.Instance.(*instance).worker
	eventually(s.t, what, func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return condition(w)
	})
}

// begin is ask without the wait for execute.
func (s *served) begin(x int64) *caller {
	c := newCaller(s.t, number("x", x))
	go s.Execute([]*backend.Request{c.Request})
	return c
}

func receive[T any](t testing.TB, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(testTimeout):
		t.Fatal("nothing came")
		panic("unreachable")
	}
}

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("waited in vain for " + what)
		}
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func mentions(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got the error %v, want one that mentions %q", err, part)
		}
	}
}
