package repository

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/backend/ensemble"
)

// The tests of this package run in a synctest bubble. Its clock moves only when every goroutine
// waits, so an hour's sleep means "once all that can happen has happened".

// fake is a backend whose models do what their config's parameters say. They answer x with x + add.
type fake struct {
	opens, models, instances atomic.Int32
	// wedge is what a model waits for if it ignores every request to stop.
	wedge chan struct{}
}

// A request with one of these as x takes a second, or never ends.
const slowX, endlessX = -100, -200

type fakeModel struct {
	*fake
	spec backend.Spec
	host backend.Host
}

func (f *fake) Info() backend.Info { return backend.Info{Name: "fake"} }

func (f *fake) Open(_ context.Context, spec backend.Spec) (backend.Model, error) {
	f.opens.Add(1)
	f.models.Add(1)
	return &fakeModel{fake: f, spec: spec}, nil
}

func (m *fakeModel) parameter(key string) string {
	return m.spec.Config.GetParameters()[key].GetStringValue()
}

func (m *fakeModel) Initialize(ctx context.Context, spec backend.InstanceSpec) (backend.Instance, error) {
	var err error
	switch verb, object, _ := strings.Cut(m.parameter("initialize"), " "); verb {
	case "fail":
		err = errors.New("the weights are torn")
	case "hang":
		<-ctx.Done()
		err = ctx.Err()
	case "wedge":
		<-m.wedge
	case "sleep":
		time.Sleep(time.Second)
	case "load":
		time.Sleep(time.Second) // So that two models that load each other have both begun.
		err = spec.Host.Load(ctx, object, backend.Override{})
	case "call":
		err = callFrom(ctx, spec.Host, object)
	}
	if err != nil {
		return nil, err
	}
	m.instances.Add(1)
	return &fakeModel{m.fake, m.spec, spec.Host}, nil
}

func callFrom(ctx context.Context, host backend.Host, name string) error {
	answer := make(chan error, 1)
	err := host.Infer(name, backend.Latest, &backend.Request{Context: ctx, Inputs: []backend.Tensor{scalar("x", 0)},
		Sender: backend.SenderFunc(func(response backend.Response) { answer <- response.Err })})
	if err != nil {
		return err
	}
	return <-answer
}

func (m *fakeModel) Execute(batch []*backend.Request) {
	add, _ := strconv.Atoi(m.parameter("add"))
	for _, request := range batch {
		x := backend.Values[int32](request.Input("x"))[0]
		switch x {
		case slowX:
			time.Sleep(time.Second)
		case endlessX:
			<-m.wedge
		}
		if callee := m.parameter("call"); callee != "" {
			if err := callFrom(request.Context, m.host, callee); err != nil {
				request.Fail(err)
				continue
			}
		}
		if backend.TraitsOf(m.spec.Config).Decoupled {
			request.Send(backend.Response{Outputs: []backend.Tensor{scalar("y", x)}})
		}
		request.Reply(scalar("y", x+int32(add)))
	}
}

func (m *fakeModel) Finalize(context.Context) error { m.instances.Add(-1); return nil }
func (m *fakeModel) Close() error                   { m.models.Add(-1); return nil }

func scalar(name string, value int32) backend.Tensor {
	return backend.NewTensor(name, []int64{1}, []int32{value})
}

const (
	xToY      = `input { name: "x" data_type: TYPE_INT32 dims: 1 } output { name: "y" data_type: TYPE_INT32 dims: 1 } `
	xToYJSON  = `"input": [{"name": "x", "data_type": "TYPE_INT32", "dims": [1]}], "output": [{"name": "y", "data_type": "TYPE_INT32", "dims": [1]}]`
	decoupled = `model_transaction_policy { decoupled: true } `
)

// adds is the config of a fake model, with further parameters as pairs of key and value.
func adds(n int, parameters ...string) string {
	config := `backend: "fake" ` + xToY
	for parameters = append(parameters, "add", strconv.Itoa(n)); len(parameters) > 0; parameters = parameters[2:] {
		config += fmt.Sprintf(`parameters { key: %q value { string_value: %q } } `, parameters[0], parameters[1])
	}
	return config
}

func wraps(step string) string {
	return fmt.Sprintf(`platform: "ensemble" %s ensemble_scheduling { step { model_name: %q model_version: -1
		input_map { key: "x" value: "x" } output_map { key: "y" value: "y" } } }`, xToY, step)
}

func wrapsOverride(step string) backend.Override {
	return backend.Override{Config: fmt.Sprintf(`{"platform": "ensemble", %s, "ensemble_scheduling": {"step": [{"model_name": %q,
		"model_version": -1, "input_map": {"x": "x"}, "output_map": {"y": "y"}}]}}`, xToYJSON, step)}
}

func addsOverride(n int) backend.Override {
	return backend.Override{Files: map[string][]byte{"1/data": nil},
		Config: fmt.Sprintf(`{"backend": "fake", %s, "parameters": {"add": {"string_value": "%d"}}}`, xToYJSON, n)}
}

// tester is what a fixture needs of testing.T and rapid.T.
type tester interface {
	Helper()
	Errorf(string, ...any)
	Fatal(...any)
	Cleanup(func())
}

type fixture struct {
	*Repository
	t        tester
	fake     *fake
	dir      string
	writes   int
	startErr error
}

func newFixture(t tester, options Options, configs map[string]string) *fixture {
	f := &fixture{t: t, fake: &fake{wedge: make(chan struct{})}}
	var err error
	f.dir, err = os.MkdirTemp("", "repository-")
	f.must(err)
	for name, config := range configs {
		f.write(name, config)
	}
	options.Sources, options.Backends = append(options.Sources, Folder(f.dir)), []backend.Backend{f.fake, ensemble.New()}
	f.Repository, err = New(options)
	f.must(err)
	t.Cleanup(func() {
		close(f.fake.wedge)
		ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
		defer cancel()
		err := errors.Join(f.Close(ctx), os.RemoveAll(f.dir))
		if left := f.fake.instances.Load() + f.fake.models.Load(); err != nil || left != 0 {
			t.Errorf("closing: %v, with %d models and instances left", err, left)
		}
	})
	f.startErr = f.Start(context.Background())
	return f
}

// write replaces a config in one step. Each has another size, since the bubble's clock cannot
// wait for that of the file system to move.
func (f *fixture) write(name, config string) {
	f.t.Helper()
	f.writes++
	temporary := filepath.Join(f.dir, ".new")
	f.must(os.MkdirAll(filepath.Join(f.dir, name), 0o700))
	f.must(os.WriteFile(temporary, fmt.Appendf(nil, "%-*s", 1000+f.writes, config), 0o600))
	f.must(os.Rename(temporary, filepath.Join(f.dir, name, "config.pbtxt")))
}

func (f *fixture) remove(name string) { f.must(os.RemoveAll(filepath.Join(f.dir, name))) }

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) load(name string) error {
	return f.Load(context.Background(), name, backend.Override{})
}

// ask returns "y=5", or the error.
func (f *fixture) ask(name string, x int32) string {
	outputs, err := f.Infer(context.Background(), name, scalar("x", x))
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("y=%d;", backend.Values[int32](&outputs[0])[0])
}

// stream returns every response to one request.
func (f *fixture) stream(m *Model, request backend.Request) (replies string) {
	f.t.Helper()
	done := make(chan struct{})
	request.Context, request.Inputs = context.Background(), []backend.Tensor{scalar("x", 0)}
	request.Sender = backend.SenderFunc(func(response backend.Response) {
		if response.Err != nil {
			replies += response.Err.Error()
		}
		for _, y := range response.Outputs {
			replies += fmt.Sprintf("y=%d;", backend.Values[int32](&y)[0])
		}
		if response.Final {
			close(done)
		}
	})
	f.must(m.Infer(&request))
	<-done
	return replies
}

func (f *fixture) send(name string, sequence backend.Sequence) string {
	m, err := f.Acquire(context.Background(), name, "", sequence)
	if err != nil {
		return err.Error()
	}
	defer m.Release()
	return f.stream(m, backend.Request{Sequence: sequence})
}

// begin runs a function until it waits, and returns the means to get its result.
func begin[T any](do func() T) (result func() T) {
	done := make(chan T, 1)
	go func() { done <- do() }()
	synctest.Wait()
	return func() T { return <-done }
}

// index writes each line as "name version STATE reason;".
func (f *fixture) index() (text string) {
	synctest.Wait()
	lines, err := f.Index(context.Background(), false)
	f.must(err)
	for _, line := range lines {
		text += strings.Join(strings.Fields(fmt.Sprintln(line.Name, line.Version, line.State, line.Reason)), " ") + ";"
	}
	return text
}

func (f *fixture) expect(got any, wants ...string) {
	f.t.Helper()
	for _, want := range wants {
		if !strings.Contains(fmt.Sprint(got), want) {
			f.t.Errorf("got %q, want it to hold %q", fmt.Sprint(got), want)
		}
	}
}

func (f *fixture) expectInstances(want int) {
	f.t.Helper()
	synctest.Wait()
	if got := f.fake.instances.Load(); int(got) != want {
		f.t.Errorf("%d instances are alive, want %d; the index is %s", got, want, f.index())
	}
}
