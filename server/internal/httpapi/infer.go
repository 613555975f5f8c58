package httpapi

import (
	"cmp"
	"io"
	"net/http"
	"strconv"
	"sync"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/budget"
	"github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/server/internal/service"
	"github.com/nerite-server/nerite/server/internal/v2json"
)

// headerLength is the length of the JSON before the binary data, uncompressed.
const headerLength = "Inference-Header-Content-Length"

// smallText is a size of JSON that is made without a look at the budget.
const smallText = 16 << 10

var scratch = sync.Pool{New: func() any { return new([]byte) }}

func (a *api) infer(w http.ResponseWriter, r *http.Request) error {
	c := &service.Call{Model: r.PathValue("model"), Version: r.PathValue("version"), Permit: budget.From(r.Context())}
	defer c.Close()
	if err := a.decodeInfer(w, r, c); err != nil {
		return err
	}
	if err := a.bind(r, c); err != nil {
		return err
	}
	return c.Await(func(response *backend.Response) error { return a.answer(w, r, c, response) })
}

// answer sends a response. Where the budget has no room for its whole JSON, that is sent as it is made.
func (a *api) answer(w http.ResponseWriter, r *http.Request, c *service.Call, response *backend.Response) error {
	held := scratch.Get().(*[]byte)
	defer scratch.Put(held)
	text, hasBinary := v2json.Measure(c, response)
	if text <= smallText || c.Permit.Try(text) {
		head, tail, err := v2json.AppendInfer((*held)[:0], c, response, nil)
		if *held = head; err == nil {
			c.Permit.Charge(int64(len(c.ID)))
			a.reply(w, r, head, tail)
		}
		return err
	}
	headSize := 0
	if hasBinary { // The size of the JSON has to be told before it.
		rest, _, _ := v2json.AppendInfer((*held)[:0], c, response, func(piece []byte) { headSize += len(piece) }) // An error recurs below.
		headSize += len(rest)
	}
	var out io.WriteCloser
	spill := func(piece []byte) {
		if out == nil {
			describeBody(w, headSize, hasBinary)
			out = a.openStreamed(w, r)
		}
		writeAll(out, piece, nil)
	}
	rest, tail, err := v2json.AppendInfer((*held)[:0], c, response, spill)
	if err != nil {
		return err
	}
	spill(rest)
	writeAll(out, nil, tail)
	out.Close()
	return nil
}

func (a *api) bind(r *http.Request, c *service.Call) error {
	if a.Forward != nil {
		if err := a.ForwardHeaders(c, r.Header); err != nil {
			return err
		}
	}
	return a.Bind(r.Context(), c, r.Header.Get)
}

func (a *api) decodeInfer(w http.ResponseWriter, r *http.Request, c *service.Call) error {
	length := -1
	if stated := r.Header[headerLength]; len(stated) > 0 {
		var err error
		if length, err = strconv.Atoi(stated[0]); err != nil || length < 0 {
			return invalid("Unable to parse inference header size, got: %.40q; expected a number of bytes in %s", stated[0], headerLength)
		}
	}
	body, owner, err := a.readBody(w, r, max(length, 0))
	if err != nil {
		return err
	}
	defer owner.Release()
	switch {
	case length < 0:
		length = len(body)
	case length == 0:
		return a.decodeRaw(r, c, body, owner)
	case length > len(body):
		return invalid("inference header size should be in range (0, %d), got: %d", len(body), length)
	}
	var config *inference.ModelConfig
	var absent error
	err = v2json.DecodeInfer(c, body[:length], body[length:], owner, &a.Limits, func() bool {
		if config == nil && absent == nil {
			config, absent = a.configOf(r)
		}
		return v2json.IsMLServer(config)
	})
	if c.FromJSON { // No input shares the body.
		c.Permit.Return(int64(len(body)))
	}
	return cmp.Or(absent, err)
}

func (a *api) configOf(r *http.Request) (*inference.ModelConfig, error) {
	out, err := a.ModelConfig(r.Context(), &inference.ModelConfigRequest{Name: r.PathValue("model"), Version: r.PathValue("version")})
	return out.GetConfig(), err
}

// decodeRaw takes the body as the model's only input.
func (a *api) decodeRaw(r *http.Request, c *service.Call, body []byte, owner *backend.Buffer) error {
	config, err := a.configOf(r)
	if err != nil {
		return err
	}
	if len(config.GetInput()) != 1 {
		return invalid("Raw request must only have 1 input (found 1) to be deduced but got %d inputs in '%s' model configuration", len(config.GetInput()), c.Model)
	}
	input := config.GetInput()[0]
	t := backend.Tensor{Name: input.GetName(), Type: backend.DataType(input.GetDataType()), Data: body, Buffer: owner}
	count := 1
	if t.Type == backend.Bytes {
		if err := c.Reserve(len(body)); err != nil {
			return err
		}
		t = backend.NewStrings(t.Name, nil, [][]byte{body})
	} else {
		count = len(body) / t.Type.Size()
	}
	variable := 0
	for _, dim := range input.GetDims() {
		if dim < 0 {
			variable++
		}
	}
	var fits bool
	switch t.Shape, fits = v2json.ShapeFor(input.GetDims(), int64(count)); {
	case t.Type == backend.Bytes && (!fits || variable > 1):
		return invalid("For BYTE datatype raw input '%s', the model must have input shape [1], but its dims are %v", t.Name, input.GetDims())
	case variable > 1:
		return invalid("The shape of the raw input '%s' can not be deduced because there are more than one variable-sized dimension in %v",
			t.Name, input.GetDims())
	case !fits:
		return invalid("The shape of the raw input '%s' can not be deduced from %d bytes of %v and the dims %v", t.Name, len(body), t.Type, input.GetDims())
	case config.GetMaxBatchSize() > 0:
		t.Shape = append([]int64{1}, t.Shape...)
	}
	t.Buffer.Retain()
	c.Inputs, c.BinaryOutput = []backend.Tensor{t}, true
	return a.Limits.CheckShape(t.Name, t.Shape)
}
