package python

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"github.com/nerite-server/nerite/backend"
)

// holding makes the host keep each inner request for the test.
func holding(r *fixture) <-chan *backend.Request {
	inner := make(chan *backend.Request, 8)
	r.infer = func(_ string, request *backend.Request) error {
		inner <- request
		return nil
	}
	return inner
}

func TestCallFollowsTheRequestsThatItServes(t *testing.T) {
	t.Parallel()
	type key struct{}
	r := newFixture(t)
	inner := holding(r)
	s := r.serve("", `
def execute(self, requests):
    first = pb.InferenceRequest(model_name="n").exec()
    second = pb.InferenceRequest(model_name="n", correlation_id=4, flags=2).exec()
    return [first, second]`)
	a, b := newCaller(t), newCaller(t)
	a.Context = context.WithValue(a.Context, key{}, "trace")
	go s.Execute([]*backend.Request{a.Request, b.Request})

	call := receive(t, inner)
	equal(t, call.HoldsCaller, true)
	equal(t, call.Context.Value(key{}), "trace")
	a.cancel()
	s.await("the first cancellation", func(w *worker) bool {
		return slices.ContainsFunc(slices.Collect(maps.Values(w.requests)), func(x *exchange) bool { return x.cancelled })
	})
	check(t, call.Context.Err())
	b.cancel()
	receive(t, call.Context.Done())
	call.Fail(call.Context.Err())

	ending := receive(t, inner)
	check(t, ending.Context.Err())
	equal(t, ending.Sequence, backend.Sequence{ID: backend.SequenceID{Number: 4}, End: true})
	ending.Reply(number("y", 8))
	equal(t, backend.CodeOf(a.next().Err), backend.Cancelled)
	equal(t, b.y(), 8)
}

func TestModelSeesItsTraceContext(t *testing.T) {
	t.Parallel()
	const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	s := newFixture(t).serve("", `
def execute(self, requests):
    return [pb.InferenceResponse(parameters=json.loads(r.trace().get_context() or "{}")) for r in requests]`)
	traced, plain := newCaller(t), newCaller(t)
	traced.Context = propagation.TraceContext{}.Extract(traced.Context, propagation.MapCarrier{"traceparent": parent})
	s.Execute([]*backend.Request{traced.Request, plain.Request})
	equal(t, traced.next().Parameters["traceparent"], parent)
	equal(t, len(plain.next().Parameters), 0)
}

func TestCallsFromManyThreadsGetTheirOwnAnswers(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	r.infer = func(_ string, request *backend.Request) error {
		request.Reply(request.Inputs...)
		return nil
	}
	s := r.serve("", `
def call(self, n):
    sent = np.full(n * 500, n)
    answer = pb.InferenceRequest(model_name="n", inputs=[pb.Tensor("x", sent)]).exec()
    return np.array_equal(answer.output_tensors()[0].as_numpy(), sent)
def execute(self, requests):
    from concurrent.futures import ThreadPoolExecutor
    others = ThreadPoolExecutor(8).map(self.call, range(200))
    return [y(sum(map(self.call, range(200))) + sum(others))]`)
	equal(t, s.ask(0).y(), 400)
}

func TestCallEndsWithItsFutureItsIteratorOrItsWorker(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	inner := holding(r)
	s := r.serve(decoupled, `
async def execute(self, requests):
    call = pb.InferenceRequest(model_name="n")
    call.async_exec().cancel()
    responses = await call.async_exec(decoupled=True)
    async for response in responses:
        responses.cancel()
    call.async_exec()
    os._exit(0)`)
	s.ask(0)
	for range 3 {
		call := receive(t, inner)
		equal(t, call.HoldsCaller, false)
		if call.Sender.(*blsCall).flags&flagStream != 0 {
			call.Send(backend.Response{Outputs: []backend.Tensor{number("y", 1)}})
		}
		receive(t, call.Context.Done())
		call.Reply()
	}
}

func TestUnreadStreamOfACallIsBounded(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	inner := holding(r)
	s := r.serve("", `
def execute(self, requests):
    if not x(requests[0]):
        self.responses = pb.InferenceRequest(model_name="n").exec(decoupled=True)
        return [y(0)]
    return [y(sum(1 for each in self.responses if each.output_tensors()))]`)
	s.ask(0)
	const count, size = 100, 1 << 20
	var sent atomic.Int64
	call, large := receive(t, inner), backend.NewTensor("y", []int64{size}, make([]uint8, size))
	go func() {
		for ; sent.Load() < count; sent.Add(1) {
			call.Send(backend.Response{Outputs: []backend.Tensor{large}})
		}
		call.Reply()
	}()
	// The channel holds one signal, so the second is accepted only once a Send waits for credit.
	for credited, signals := call.Sender.(*blsCall).credited, 0; signals < 2; signals++ {
		select {
		case credited <- struct{}{}:
		case <-time.After(testTimeout):
			t.Fatalf("no Send waited, and %d responses were sent", sent.Load())
		}
	}
	equal(t, sent.Load(), callWindow/size)
	equal(t, s.ask(1).y(), count)
}
