package python

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nerite-server/nerite/backend"
)

const echo = `
def execute(self, requests):
    return [pb.InferenceResponse(r.inputs(), parameters=json.loads(r.parameters())) for r in requests]`

func randomTensor(random *rand.Rand, name string) backend.Tensor {
	tensor := backend.Tensor{Name: name, Type: backend.DataType(1 + random.IntN(int(backend.BF16)))}
	for range random.IntN(4) {
		tensor.Shape = append(tensor.Shape, []int64{0, 1, 3, 7, 50}[random.IntN(5)])
	}
	count, _ := backend.Elements(tensor.Shape)
	if tensor.Type == backend.Bytes {
		items := make([]string, count)
		for i := range items {
			items[i] = "\x00\xffa\x00"[:random.IntN(5)]
		}
		tensor = backend.NewStrings(name, tensor.Shape, items)
	} else {
		tensor.Data = make([]byte, 1+int(count)*tensor.Type.Size())[1:] // Unaligned.
		for i := range tensor.Data {
			tensor.Data[i] = byte(random.Uint32())
		}
	}
	if random.IntN(4) == 0 {
		tensor.Parameters = everyParameter
	}
	return tensor
}

func TestRandomBatchesComeBackUnchanged(t *testing.T) {
	t.Parallel()
	s, random := newFixture(t).serve("", echo), rand.New(rand.NewPCG(1, 2))
	for range 40 {
		var callers []*caller
		var batch []*backend.Request
		for range 1 + random.IntN(8) {
			c := newCaller(t)
			for i := range random.IntN(4) {
				c.Inputs = append(c.Inputs, randomTensor(random, fmt.Sprint("é", i)))
			}
			if random.IntN(2) == 0 {
				c.Parameters = everyParameter
			}
			callers, batch = append(callers, c), append(batch, c.Request)
		}
		s.Execute(batch)
		for _, c := range callers {
			want := backend.Response{Outputs: c.Inputs, Parameters: c.Parameters, Final: true}
			if diff := cmp.Diff(want, c.next(), sameContent); diff != "" {
				t.Fatal(diff)
			}
		}
	}
}

func TestRequestKeepsItsSchedulingFieldsAndOddFloats(t *testing.T) {
	t.Parallel()
	s := newFixture(t).serve("", `
def execute(self, requests):
    (r,) = requests
    seen = r.request_id(), r.correlation_id(), r.flags(), r.timeout(), r.requested_output_names()
    assert seen == ("id", "talk", 3, 1500, {"y"}), seen
    assert sorted(map(str, json.loads(r.parameters()).values())) == ["-inf", "inf", "nan"]
    return [y(1)]`)
	c := newCaller(t)
	c.ID, c.Outputs, c.Timeout = "id", []string{"y"}, 1500*time.Microsecond
	c.Sequence = backend.Sequence{ID: backend.SequenceID{Text: "talk"}, Start: true, End: true}
	c.Parameters = backend.Parameters{"a": math.NaN(), "b": math.Inf(1), "c": math.Inf(-1)}
	s.Execute([]*backend.Request{c.Request})
	equal(t, c.y(), 1)
}

func TestInputsAreAlignedWritableAndOutliveExecute(t *testing.T) {
	t.Parallel()
	s := newFixture(t).serve("", `
kept = []
def execute(self, requests):
    array = requests[0].inputs()[0].as_numpy()
    assert array.ctypes.data % 16 == 0
    array[0] += 1
    self.kept.append(array)
    return [y(sum(each[0] for each in self.kept))]`)
	for round, size := range []int{1, 1, 1 << 20, 1 << 20} {
		values := make([]int64, size)
		values[0] = 9
		c := newCaller(t, backend.NewTensor("x", []int64{int64(size)}, values))
		s.Execute([]*backend.Request{c.Request})
		equal(t, c.y(), int64(10*(round+1)))
	}
}

func TestMisuseFailsTheRequestAndSparesTheWorker(t *testing.T) {
	t.Parallel()
	s := newFixture(t).serve("", `
def execute(self, requests):
    return eval(requests[0].request_id(), globals(), {"r": requests[0]})`)
	for code, want := range map[string]string{
		"(y(1),)":      "must return a list of InferenceResponse, not tuple",
		"[y(1), y(2)]": "2 responses for 1 requests",
		"[None]":       "without answering",
		"None":         "without answering",
		"exit(2)":      "SystemExit",
		"r.get_response_sender().send(flags=FINAL)":                                "exactly one response",
		"r.set_release_flags(2)":                                                   "iterative_sequence",
		"r.set_release_flags(2) or [y(1)]":                                         "must return None",
		"pb.InferenceResponse(parameters={'a': [1]})":                              "'a' must be a bool, int, float or str",
		"pb.Tensor('y', np.zeros(1, complex))":                                     "complex128",
		"[pb.InferenceResponse([pb.Tensor('\\ud800', r.inputs()[0].as_numpy())])]": "surrogate",
	} {
		c := newCaller(t, number("x", 0))
		c.ID = code
		s.Execute([]*backend.Request{c.Request})
		mentions(t, c.next().Err, want)
	}
	equal(t, len(s.health), 0)
}

const producer = `
sent = 0
def execute(self, requests):
    threading.Thread(target=self.produce, args=(requests[0].get_response_sender(), x(requests[0]))).start()
def produce(self, sender, count):
    if not count:
        waiting = any(frame.f_code.co_name == "_await_credit"
            for top in sys._current_frames().values() for frame, _ in traceback.walk_stack(top))
        return sender.send(y(self.sent if waiting else -1), FINAL)
    for n in range(count):
        sender.send(y(n))
        self.sent += 1
        if sender.is_cancelled():
            break
    sender.send(flags=FINAL)
    try:
        sender.send(y(0))
    except pb.TritonModelException as error:
        print(error)`

func TestSlowClientHoldsUpOnlyItsOwnStream(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	s := r.serve(decoupled, producer)
	const count, window = 2000, responseWindow / overhead
	slow := s.ask(count)
	eventually(t, "the window to fill", func() bool { return s.ask(0).y() >= 0 })
	if sent := s.ask(0).y(); sent > window+2 {
		t.Errorf("%d responses were sent to a client that reads none", sent)
	}
	for n := range int64(count) {
		equal(t, slow.y(), n)
	}
	equal(t, slow.next().Final, true)
	r.awaitLog("sender is closed")
}

func TestCancellationAndFinalizeWakeABlockedSend(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"cancel", "finalize"} {
		r := newFixture(t)
		s := r.serve(decoupled, producer+`
def finalize(self):
    for thread in threading.enumerate():
        if "produce" in thread.name: thread.join()`)
		slow := s.ask(1 << 40)
		eventually(t, "the window to fill", func() bool { return s.ask(0).y() >= 0 })
		map[string]func(){"cancel": slow.cancel, "finalize": s.close}[how]()
		r.awaitLog("sender is closed")
	}
}

func TestSlowClientDoesNotStallTheEventLoop(t *testing.T) {
	t.Parallel()
	s := newFixture(t).serve(decoupled, `
async def execute(self, requests):
    sender = requests[0].get_response_sender()
    for n in range(x(requests[0])):
        sender.send(y(n))
    raise ValueError("out of words")`)
	s.ask(1000)
	c := s.ask(1)
	equal(t, c.y(), 0)
	mentions(t, c.next().Err, "out of words")
}

func TestForgottenFinalFlagIsSupplied(t *testing.T) {
	t.Parallel()
	c := newFixture(t).serve(decoupled, `
def execute(self, requests):
    requests[0].get_response_sender().send(y(4))`).ask(0)
	equal(t, c.y(), 4)
	last := c.next()
	equal(t, last.Final && last.Empty(), true)
}

func TestRescheduledRequestMayUseItsFirstSender(t *testing.T) {
	t.Parallel()
	s := newFixture(t).serve(decoupled+" sequence_batching { iterative_sequence: true }", `
def execute(self, requests):
    (r,) = requests
    if r.flags():
        self.sender = r.get_response_sender()
        r.set_release_flags(pb.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)
        self.sender.send(y(1))
    else:
        self.sender.send(y(2), FINAL)`)
	c := newCaller(t)
	c.Sequence = backend.Sequence{ID: backend.SequenceID{Number: 5}, Start: true}
	s.Execute([]*backend.Request{c.Request})
	equal(t, c.y(), 1)
	between := c.next()
	equal(t, between.Reschedule && !between.Final, true)
	c.Sequence.Start = false
	s.Execute([]*backend.Request{c.Request})
	equal(t, c.y(), 2)
}

func TestReadinessAndCancellationReachABusyWorker(t *testing.T) {
	t.Parallel()
	s := newFixture(t).serve("", `
busy = False
async def is_ready(self):
    return not self.busy
def execute(self, requests):
    self.busy = True
    while not requests[0].is_cancelled():
        pass
    return [y(1)]`)
	ready := s.Instance.(backend.Prober).Ready
	check(t, ready(t.Context()))
	c := s.begin(0)
	eventually(t, "is_ready to say no", func() bool { return ready(t.Context()) != nil })
	c.cancel()
	equal(t, c.y(), 1)

	for range 200 { // The cancellation may overtake the request.
		c := newCaller(t)
		c.cancel()
		s.Execute([]*backend.Request{c.Request})
		equal(t, c.y(), 1)
	}
}

func TestQuickWorkerIsSentBatchesAheadOnlyWhereNothingIsLost(t *testing.T) {
	t.Parallel()
	for _, each := range []struct {
		config string
		holds  bool
		ahead  int
	}{{"", false, batchesAhead - 1}, {"", true, 0}, {"dynamic_batching {}", false, 0}} {
		s := newFixture(t).serve(each.config, `
def execute(self, requests):
    (r,) = requests
    while x(r) and not r.is_cancelled():
        time.sleep(0.001)
    return [y(x(r))]`)
		w := s.Instance.(*instance).worker
		w.mu.Lock()
		w.pipeline.quick = true
		w.mu.Unlock()
		callers, unfinished := make([]*caller, 2*batchesAhead), make(chan int, 2*batchesAhead)
		for i := range callers {
			callers[i] = newCaller(t, number("x", int64(i+1)))
			callers[i].HoldsCaller = each.holds
		}
		go func() {
			for _, c := range callers {
				s.Execute([]*backend.Request{c.Request})
				w.mu.Lock()
				unfinished <- int(w.pipeline.sent - w.pipeline.done)
				w.mu.Unlock()
			}
		}()
		s.await("the pipeline to fill", func(w *worker) bool { return int(w.pipeline.sent) > each.ahead })
		for i, c := range callers {
			c.cancel()
			equal(t, c.y(), int64(i+1))
		}
		for range callers {
			if n := receive(t, unfinished); n > each.ahead {
				t.Fatalf("Execute returned with %d batches unfinished, want at most %d", n, each.ahead)
			}
		}
	}
}

func BenchmarkExecute(b *testing.B) {
	s := newFixture(b).serve("", `
def execute(self, requests):
    return [pb.InferenceResponse([pb.Tensor("y", pb.get_input_tensor_by_name(r, "x").as_numpy())]) for r in requests]`)
	for _, each := range []struct{ batch, size int }{{1, 64}, {32, 64}, {1, 588 << 10}} {
		b.Run(fmt.Sprintf("batch=%d/bytes=%d", each.batch, each.size), func(b *testing.B) {
			var batch []*backend.Request
			for range each.batch {
				c := newCaller(b, backend.NewTensor("x", []int64{int64(each.size)}, make([]uint8, each.size)))
				c.Sender = backend.SenderFunc(func(backend.Response) {})
				batch = append(batch, c.Request)
			}
			b.ReportAllocs()
			for b.Loop() {
				s.Execute(batch)
			}
		})
	}
}
