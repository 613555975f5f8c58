package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nerite-server/nerite/backend"
	pb "github.com/nerite-server/nerite/proto/inference"
)

// hangTime is how long a request may go unanswered before it counts as hung.
const hangTime = time.Minute

// A ledger counts how requests ended, and keeps what must not have happened.
type ledger struct {
	answered, failed, cancelled atomic.Int64
	sequences                   atomic.Int64

	mu         sync.Mutex
	violations []error
}

func (l *ledger) total() int64 { return l.answered.Load() + l.failed.Load() + l.cancelled.Load() }

func (l *ledger) violate(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.violations) < 10 {
		l.violations = append(l.violations, fmt.Errorf(format, args...))
	}
}

func (l *ledger) verdict() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return errors.Join(l.violations...)
}

// A client sends one request or stream at a time.
type client struct {
	*server
	*ledger
	random *rand.Rand
	// faulty is false while no fault is injected, when no request may fail.
	faulty bool
}

// settle judges the end of one request, and reports whether it was answered.
func (c *client) settle(ctx context.Context, model string, got, want []int32, err error) bool {
	switch {
	case err == nil && !slices.Equal(got, want):
		c.violate("%s answered %v, but the request calls for %v", model, got, want)
	case err == nil:
		c.answered.Add(1)
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		c.violate("a request to %s hung", model)
	case ctx.Err() != nil:
		c.cancelled.Add(1)
	case !c.faulty || strings.HasPrefix(model, "calm_"):
		c.violate("%s was left alone, but failed a request: %v", model, err)
	default:
		c.failed.Add(1)
		time.Sleep(time.Millisecond) // Or quick refusals would make up most of the traffic.
	}
	return err == nil
}

func message(model string, x []int32) *pb.ModelInferRequest {
	return &pb.ModelInferRequest{
		ModelName:        model,
		Inputs:           []*pb.ModelInferRequest_InferInputTensor{{Name: "x", Datatype: "INT32", Shape: []int64{1, int64(len(x))}}},
		RawInputContents: [][]byte{backend.NewTensor("", nil, x).Data},
	}
}

func valuesOf(response *pb.ModelInferResponse) []int32 {
	return backend.Values[int32](&backend.Tensor{Type: backend.Int32, Data: bytes.Join(response.GetRawOutputContents(), nil)})
}

// question returns a model, a row that no other request has, and the answer to it.
func (c *client) question() (model string, x, want []int32) {
	model = []string{"negate", "negate", "step", "chain"}[c.random.IntN(4)]
	x = make([]int32, 1+c.random.IntN(3))
	if c.random.IntN(200) == 0 {
		x = make([]int32, 5000) // Large enough to be lent to the transport.
	}
	for i := range x {
		x[i] = c.random.Int32N(1 << 30)
		want = append(want, map[string]int32{"negate": -x[i], "step": x[i] + 1, "chain": -x[i] - 1}[model])
	}
	if model == "negate" && c.random.IntN(20) == 0 {
		return "relay", x, want
	}
	return c.either(model), x, want
}

func (c *client) either(model string) string { return []string{"", "calm_"}[c.random.IntN(2)] + model }

// act sends a few requests, and now and then cancels them at a random moment.
func (c *client) act() {
	ctx, cancel := context.WithTimeout(context.Background(), hangTime)
	defer cancel()
	if c.faulty && c.random.IntN(25) == 0 {
		defer time.AfterFunc(time.Duration(c.random.Int64N(int64(10*time.Millisecond))), cancel).Stop()
	}
	switch pick := c.random.IntN(100); {
	case pick < 55:
		model, x, want := c.question()
		response, err := c.ModelInfer(ctx, message(model, x))
		c.settle(ctx, model, valuesOf(response), want, err)
	case pick < 75:
		model, x, want := c.question()
		got, err := c.post(ctx, model, x)
		c.settle(ctx, model, got, want, err)
	case pick < 82:
		c.sequence(ctx)
	default:
		c.stream(ctx)
	}
}

func (s *server) post(ctx context.Context, model string, x []int32) ([]int32, error) {
	data, _ := json.Marshal(x)
	body := fmt.Sprintf(`{"inputs":[{"name":"x","datatype":"INT32","shape":[1,%d],"data":%s}]}`, len(x), data)
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+s.http+"/v2/models/"+model+"/infer", strings.NewReader(body))
	reply, err := s.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	var answer struct {
		Error   string
		Outputs []struct{ Data []int32 }
	}
	if err := json.NewDecoder(reply.Body).Decode(&answer); err != nil || len(answer.Outputs) == 0 {
		return nil, errors.Join(err, errors.New(answer.Error))
	}
	return answer.Outputs[0].Data, nil
}

func flagParameter(on bool) *pb.InferParameter {
	return &pb.InferParameter{ParameterChoice: &pb.InferParameter_BoolParam{BoolParam: on}}
}

// sequence checks a running total. After an error it sends one more request, which may fail but
// must not be answered from a fresh state.
func (c *client) sequence(ctx context.Context) {
	model, id, length := c.either("total"), c.sequences.Add(1), 2+c.random.IntN(4)
	var sum, unsure int32
	for i := 0; i < length && ctx.Err() == nil; i++ {
		x := 1 + c.random.Int32N(1<<24)
		request := message(model, []int32{x})
		request.Parameters = map[string]*pb.InferParameter{
			"sequence_id":    {ParameterChoice: &pb.InferParameter_Int64Param{Int64Param: id}},
			"sequence_start": flagParameter(i == 0), "sequence_end": flagParameter(i == length-1),
		}
		response, err := c.ModelInfer(ctx, request)
		got := valuesOf(response)
		if sum += x; unsure != 0 && slices.Equal(got, []int32{sum - unsure}) {
			sum -= unsure // The request that failed had not run.
		}
		if c.settle(ctx, model, got, []int32{sum}, err) {
			unsure = 0
		} else if unsure != 0 {
			return
		} else {
			unsure = x
		}
	}
}

type expectation struct {
	model     string
	got, want []int32
	err       error
	ended     bool
}

// stream sends a mix of requests on one stream. Each must get exactly one final response.
func (c *client) stream(ctx context.Context) {
	stream, err := c.ModelStreamInfer(ctx)
	sent := make([]expectation, 8+c.random.IntN(40))
	for i := range sent {
		model, x, want := c.question()
		if c.random.IntN(16) == 0 {
			model, x, want = c.countQuestion()
		}
		sent[i] = expectation{model: model, want: want}
		request := message(model, x)
		request.Id, request.Parameters = strconv.Itoa(i), map[string]*pb.InferParameter{"triton_enable_empty_final_response": flagParameter(true)}
		if err == nil {
			err = stream.Send(request)
		}
	}
	if err == nil {
		err = stream.CloseSend()
	}
	for err == nil {
		var reply *pb.ModelStreamInferResponse
		if reply, err = stream.Recv(); err == nil {
			c.receive(sent, reply)
		}
	}
	for _, e := range sent {
		if !e.ended && ctx.Err() == nil {
			c.violate("a request to %s never ended, and its stream did with: %v", e.model, err)
		} else if !e.ended {
			e.err = errors.Join(err, io.ErrUnexpectedEOF)
		}
		if len(e.got) > len(e.want) || !slices.Equal(e.got, e.want[:len(e.got)]) {
			e.err = nil // What came before an error has to be right too.
		}
		c.settle(ctx, e.model, e.got, e.want, e.err)
	}
}

func (c *client) countQuestion() (model string, x, want []int32) {
	model, sign := c.either("stream"), int32(1)
	if c.random.IntN(3) == 0 {
		model, sign = "streaming_chain", -1
	}
	x = []int32{c.random.Int32N(1 << 30), c.random.Int32N(6)}
	for n := range x[1] {
		want = append(want, sign*(x[0]+n))
	}
	return model, x, want
}

func (c *client) receive(sent []expectation, reply *pb.ModelStreamInferResponse) {
	response := reply.GetInferResponse()
	i, err := strconv.Atoi(response.GetId())
	if err != nil || i >= len(sent) || sent[i].ended {
		c.violate("a stream got a response that no open request accounts for: %v", reply)
		return
	}
	e := &sent[i]
	if e.got = append(e.got, valuesOf(response)...); reply.GetErrorMessage() != "" {
		e.err = errors.New(reply.GetErrorMessage())
	}
	e.ended = response.GetParameters()["triton_final_response"].GetBoolParam()
}
