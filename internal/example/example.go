// Package example makes up a request that fits a model's config.
package example

import (
	"slices"
	"strings"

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
		shape, count := []int64{}, int64(1)
		if config.GetMaxBatchSize() > 0 {
			shape = append(shape, 1)
		}
		for _, dim := range input.GetDims() {
			if dim < 0 {
				dim = 1
			}
			if dim > maxElements { // Checking each factor keeps the product from overflowing.
				return Body{}, false
			}
			shape, count = append(shape, dim), min(count*dim, maxElements+1)
		}
		if maxElements -= count; maxElements < 0 {
			return Body{}, false
		}
		kind, element := strings.TrimPrefix(input.GetDataType().String(), "TYPE_"), any(1)
		switch kind {
		case "BOOL":
			element = true
		case "STRING":
			kind, element = "BYTES", "hello world"
		}
		body.Inputs = append(body.Inputs, Tensor{input.GetName(), kind, shape, slices.Repeat([]any{element}, int(count))})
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
