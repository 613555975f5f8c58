package openai

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/budget"
	"github.com/nerite-server/nerite/server/internal/task"
)

type embeddingsRequest struct {
	Model      string          `json:"model"`
	Input      json.RawMessage `json:"input"`
	Format     string          `json:"encoding_format"`
	Dimensions *int            `json:"dimensions"`
	// The rest are not OpenAI's.
	Normalize *bool  `json:"normalize"`
	Prompt    string `json:"prompt_name"`
	InputType string `json:"input_type"`
	truncationFields
}

// promptsFor has the names that models give to the prompt for each input_type.
var promptsFor = map[string][]string{"": nil, "query": {"query"}, "document": {"document", "passage", "corpus"}, "passage": {"passage", "document", "corpus"}}

func (r *embeddingsRequest) options() (o task.EmbedOptions, err error) {
	preferred, known := promptsFor[strings.TrimPrefix(r.InputType, "search_")]
	switch {
	case r.Format != "" && r.Format != "float" && r.Format != "base64":
		return o, invalidParam("encoding_format", `'encoding_format' is %.40q; expected "float" or "base64"`, r.Format)
	case !known:
		return o, invalidParam("input_type", `'input_type' is %.40q; expected "query" or "document"`, r.InputType)
	}
	o = task.EmbedOptions{Prompt: r.Prompt, Preferred: preferred, Normalize: r.Normalize}
	if o.Dimensions, err = positive("dimensions", r.Dimensions); err == nil {
		o.Truncation, err = r.parse()
	}
	return o, err
}

func createEmbeddings(x *Exchange) error {
	var request embeddingsRequest
	if err := x.decode(&request); err != nil {
		return err
	}
	texts, err := parseInput(request.Input)
	options, wrong := request.options()
	if err := cmp.Or(err, wrong); err != nil {
		return err
	}
	return x.withJob(request.Model, "input", []task.Kind{task.Embedder}, func(ctx context.Context, j *job) error {
		vectors, err := j.Embed(ctx, texts, options)
		if err != nil {
			return err
		}
		encoded, err := encodeEmbeddings(ctx, j, vectors, request.Format == "base64")
		if err == nil {
			x.Reply(encoded)
		}
		return err
	})
}

// parseInput takes a string, a list of strings, a list of token ids, or a list of such lists.
func parseInput(input json.RawMessage) ([]task.Text, error) {
	if inner := bytes.TrimLeft(bytes.TrimPrefix(input, []byte("[")), " \t\r\n"); len(inner) < len(input) && strings.IndexByte("-0123456789", inner[0]) >= 0 {
		return parseEach([]item{{input, "input", 0}}, item.tokenIDs)
	}
	items, err := splitItems("input", input)
	if err != nil {
		return nil, err
	}
	if items[0].begins('[') {
		return parseEach(items, item.tokenIDs)
	}
	return parseEach(items, func(i item) (t task.Text, err error) {
		t.Text, err = i.textOrMember()
		return t, err
	})
}

func (i item) tokenIDs() (t task.Text, err error) {
	// Package json would take null for zero.
	if !i.begins('[') || json.Unmarshal(i.json, &t.IDs) != nil || bytes.Contains(i.json, []byte("null")) {
		return t, i.refuse("it is %.40s; expected a list of token ids, which are whole numbers", i.json)
	}
	if len(t.IDs) == 0 {
		return t, i.refuse("it is empty; expected at least one token id")
	}
	return t, nil
}

// encodeEmbeddings writes the answer into one buffer of a size that is known beforehand.
func encodeEmbeddings(ctx context.Context, j *job, vectors [][]float32, inBase64 bool) ([]byte, error) {
	const aroundEach, perNumber = 64, 16
	each := perNumber * len(vectors[0])
	if inBase64 {
		each = base64.StdEncoding.EncodedLen(4 * len(vectors[0]))
	}
	head, err := json.Marshal(map[string]any{"object": "list", "model": j.model, "usage": j.usage()})
	size := len(head) + (len(vectors)+1)*(aroundEach+each)
	if err = cmp.Or(err, budget.From(ctx).Reserve(int64(size))); err != nil {
		return nil, err
	}
	out := append(append(make([]byte, 0, size), head[:len(head)-1]...), `,"data":[`...)
	for i, vector := range vectors {
		out = fmt.Appendf(out, `{"object":"embedding","index":%d,"embedding":`, i)
		if inBase64 {
			out = append(base64.StdEncoding.AppendEncode(append(out, '"'), backend.NewTensor("", nil, vector).Data), '"')
		} else {
			out = append(out, '[')
			for _, value := range vector {
				out = append(strconv.AppendFloat(out, float64(value), 'g', -1, 32), ',')
			}
			out[len(out)-1] = ']'
		}
		out = append(out, "},"...)
	}
	return append(out[:len(out)-1], "]}"...), nil
}
