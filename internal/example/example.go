// Package example makes up a request that fits a model's config.
package example

import (
	"slices"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/proto/inference"
)

// A Body is an HTTP inference request, ready for encoding/json.
type Body struct {
	Inputs     []Tensor       `json:"inputs"`
	Parameters map[string]any `json:"parameters,omitempty"`
}

// A Tensor is one input of a Body.
type Tensor struct {
	Name     string  `json:"name"`
	Datatype string  `json:"datatype"`
	Shape    []int64 `json:"shape"`
	Data     []any   `json:"data"`
}

// Request fills each required input with ones, in its smallest shape. It reports false if the
// model declares no input, or if that would take more than so many elements.
func Request(config *inference.ModelConfig, maxElements int64) (Body, bool) {
	var body Body
	for _, input := range config.GetInput() {
		if input.GetOptional() {
			continue
		}
		kind, shape := backend.DataType(input.GetDataType()), []int64{}
		if config.GetMaxBatchSize() > 0 {
			shape = append(shape, 1)
		}
		for _, dim := range input.GetDims() {
			shape = append(shape, max(dim, 1))
		}
		count, ok := backend.Elements(shape)
		if maxElements -= count; !ok || maxElements < 0 {
			return Body{}, false
		}
		var element any = 1
		if special, ok := map[backend.DataType]any{backend.Bool: true, backend.Bytes: "hello world"}[kind]; ok {
			element = special
		}
		body.Inputs = append(body.Inputs, Tensor{input.GetName(), kind.String(), shape, slices.Repeat([]any{element}, int(count))})
	}
	if sequences := config.GetSequenceBatching(); sequences != nil {
		body.Parameters = map[string]any{"sequence_id": 1, "sequence_start": true, "sequence_end": true}
		for _, input := range sequences.GetControlInput() {
			if input.GetControl()[0].GetDataType() == inference.DataType_TYPE_STRING {
				body.Parameters["sequence_id"] = "1"
			}
		}
	}
	return body, len(body.Inputs) > 0
}
