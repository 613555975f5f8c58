package openai

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"strings"
	"time"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/budget"
	"github.com/nerite-server/nerite/server/internal/service"
)

// piecesAhead is how far a model may run ahead of the client before it feels back-pressure.
const piecesAhead = 64

type textUsage struct {
	Prompt     int64 `json:"prompt_tokens"`
	Completion int64 `json:"completion_tokens"`
	Total      int64 `json:"total_tokens"`
}

// A dialect is what differs between chat and completions.
type dialect struct {
	chat                                       bool
	idPrefix, object, chunkObject, promptField string
	// content returns the fields of a choice that carry its text.
	content func(text string, streamed, first bool) map[string]any
}

// A generation answers one request, as a stream of chunks or as one object.
type generation struct {
	*Exchange
	dialect
	request *textRequest
	id      string
	created int64

	// usage is nil unless the model counts tokens.
	usage     *textUsage
	streaming bool // The headers are sent, so an error can only be an event.
	choices   []map[string]any
	// The choice that is being written.
	index     int
	continued bool
	text      strings.Builder
	kept      int64 // The bytes of all choices.
}

// A prompter makes a prompt once its model is borrowed. The text of echo begins the answer.
type prompter struct {
	prompt func(*service.Call) (string, error)
	echo   string
}

// generate answers with one choice for each prompt, in order.
func (x *Exchange) generate(d dialect, r *textRequest, prompts ...prompter) error {
	if r.Stream {
		if err := x.Service.OpenStream(); err != nil {
			return err
		}
		defer x.Service.CloseStream()
	}
	g := &generation{Exchange: x, dialect: d, request: r, id: d.idPrefix + rand.Text(), created: time.Now().Unix()}
	for index, p := range prompts {
		g.index, g.continued = index, false
		if err := g.choose(p); err != nil && !g.streaming {
			return explainRefusal(err, d.promptField)
		} else if err != nil {
			status, _ := service.Status(err)
			x.Event(EncodeError(status, explainRefusal(err, d.promptField)))
			return nil
		}
	}
	if !r.Stream {
		return x.answer(g.envelope(d.object, g.choices, g.usage))
	}
	if r.StreamOptions.IncludeUsage && g.usage != nil {
		g.event([]map[string]any{}, g.usage)
	}
	x.Event([]byte("[DONE]"))
	return nil
}

// choose runs the model for one prompt. Returning cancels whatever the model has yet to write.
func (g *generation) choose(p prompter) error {
	ctx, cancel := context.WithCancel(g.Request.Context())
	defer cancel()
	c := &service.Call{Model: g.request.Model}
	defer c.Close()
	if err := g.Bind(ctx, c); err != nil {
		return err
	}
	config := c.Bound.Config
	if err := checkTextModel(config, g.request); err != nil {
		return err
	}
	prompt, err := p.prompt(c)
	if err != nil {
		return err
	}
	if c.Inputs, err = textInputs(config, g.request, prompt, g.chat); err != nil {
		return err
	}
	budget.From(ctx).Charge(2 * int64(len(prompt))) // The prompt and its tensor.
	c.ID, c.FromJSON = g.id, true
	pieces := make(chan piece, piecesAhead)
	err = c.Submit(backend.SenderFunc(func(response backend.Response) {
		select {
		case pieces <- readPiece(&response):
		case <-ctx.Done():
		}
	}))
	if err != nil {
		return err
	}
	return g.relay(ctx, pieces, p.echo, g.request.withDefaults(g.chat, config.GetBackend() == builtInBackend).MaxTokens)
}

// relay writes the pieces of one choice. It sends nothing before the first, so that a model's
// refusal still gets its own status.
func (g *generation) relay(ctx context.Context, pieces <-chan piece, echo string, maxTokens *int64) error {
	filter, total := stopFilter{stops: g.request.Stop}, piece{}
	for {
		var p piece
		select {
		case p = <-pieces:
		case <-ctx.Done():
			return ctx.Err()
		}
		if p.err != nil {
			return p.err
		}
		total.count(p)
		text := echo + filter.add(p.text)
		if echo = ""; p.final {
			text += filter.held
		}
		if err := g.write(text); err != nil {
			return err
		}
		if p.final || filter.stopped {
			g.finish(total, !filter.stopped && total.exhausted(maxTokens))
			return nil
		}
	}
}

func (g *generation) write(text string) error {
	if !g.request.Stream {
		if g.kept += int64(len(text)); g.kept > g.Service.Limits.RequestBytes {
			return backend.Errorf(backend.TooLarge, "the answer is longer than --max-request-bytes=%d; ask for a stream", g.Service.Limits.RequestBytes)
		}
		budget.From(g.Request.Context()).Charge(2 * int64(len(text))) // It is copied into the JSON.
		g.text.WriteString(text)
		return nil
	}
	if !g.streaming {
		g.streaming = true
		g.BeginEvents()
	}
	if g.chat && !g.continued { // Chat begins with a chunk that gives the role.
		g.event([]map[string]any{g.choice("", nil)}, nil)
	}
	if g.continued = true; text != "" {
		g.event([]map[string]any{g.choice(text, nil)}, nil)
	}
	return nil
}

func (g *generation) finish(total piece, exhausted bool) {
	if total.counted {
		if g.usage == nil {
			g.usage = &textUsage{}
		}
		g.usage.Prompt += total.inputTokens
		g.usage.Completion += total.outputTokens
		g.usage.Total = g.usage.Prompt + g.usage.Completion
	}
	reason := "stop"
	if exhausted {
		reason = "length"
	}
	if last := g.choice(g.text.String(), reason); g.request.Stream {
		g.event([]map[string]any{last}, nil)
	} else {
		g.choices = append(g.choices, last)
		g.text.Reset()
	}
}

func (g *generation) choice(text string, finishReason any) map[string]any {
	choice := g.content(text, g.request.Stream, !g.continued)
	choice["index"], choice["logprobs"], choice["finish_reason"] = g.index, nil, finishReason
	return choice
}

func (g *generation) envelope(object string, choices []map[string]any, usage *textUsage) map[string]any {
	whole := map[string]any{"id": g.id, "object": object, "created": g.created, "model": g.request.Model, "choices": choices}
	if !g.request.Stream || g.request.StreamOptions.IncludeUsage {
		whole["usage"] = usage
	}
	return whole
}

func (g *generation) event(choices []map[string]any, usage *textUsage) {
	text, _ := json.Marshal(g.envelope(g.chunkObject, choices, usage)) // Strings and whole numbers can always be encoded.
	g.Event(text)
}
