package openai

import (
	"bytes"
	"encoding/json"
	"maps"
	"math"
	"slices"
)

const (
	maxStops      = 16
	maxStopLength = 1024
)

// textRequest has the fields that chat and completions share. Those that are left out are nil.
type textRequest struct {
	Model         string `json:"model"`
	Stream        bool   `json:"stream"`
	StreamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
	samplingFields
}

// samplingFields are also what a model gets as its sampling_parameters. Those from TopK on are not
// OpenAI's, but vLLM takes them.
type samplingFields struct {
	MaxTokens         *int64             `json:"max_tokens,omitempty"`
	Temperature       *float64           `json:"temperature,omitempty"`
	TopP              *float64           `json:"top_p,omitempty"`
	Seed              *int64             `json:"seed,omitempty"`
	Stop              stringList         `json:"stop,omitempty"`
	FrequencyPenalty  *float64           `json:"frequency_penalty,omitempty"`
	PresencePenalty   *float64           `json:"presence_penalty,omitempty"`
	LogitBias         map[string]float64 `json:"logit_bias,omitempty"`
	TopK              *int64             `json:"top_k,omitempty"`
	MinTokens         *int64             `json:"min_tokens,omitempty"`
	RepetitionPenalty *float64           `json:"repetition_penalty,omitempty"`
	IgnoreEOS         bool               `json:"ignore_eos,omitempty"`
}

var (
	sharedFields = []string{
		"model", "stream", "stream_options", "max_tokens", "temperature", "top_p", "seed", "stop", "frequency_penalty",
		"presence_penalty", "logit_bias", "top_k", "min_tokens", "repetition_penalty", "ignore_eos",
	}
	// harmlessFields cannot change an answer.
	harmlessFields = []string{
		"user", "metadata", "store", "service_tier", "safety_identifier", "prompt_cache_key", "prompt_cache_retention", "parallel_tool_calls",
	}
	// neutralValues has the fields that are not supported, with the values at which they ask for nothing.
	neutralValues = map[string][]string{
		"n": {"1"}, "best_of": {"1"}, "logprobs": {"false"}, "top_logprobs": {"0"}, "suffix": {`""`}, "echo": {"false"},
		"tools": {"[]"}, "functions": {"[]"}, "tool_calls": {"[]"}, "tool_choice": {`"none"`, `"auto"`}, "function_call": {`"none"`, `"auto"`},
		"response_format": {`{"type":"text"}`}, "modalities": {`["text"]`}, "annotations": {"[]"},
	}
)

// refuseOthers names the first field that asks for something and is in none of the lists.
func refuseOthers(prefix string, fields map[string]json.RawMessage, known ...[]string) error {
	allowed := slices.Concat(known...)
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if slices.Contains(allowed, name) {
			continue
		}
		var value bytes.Buffer
		_ = json.Compact(&value, fields[name]) // It was valid as part of the body.
		neutral := neutralValues[name]
		if value.String() == "null" || slices.Contains(neutral, value.String()) {
			continue
		}
		advice := "leave it out"
		if neutral != nil {
			advice += ", or give " + neutral[0]
		}
		name = prefix + name[:min(len(name), 80)]
		return detailedError{error: invalidParam(name, "'%s' is not supported; %s", name, advice), param: name, code: "unsupported_parameter"}
	}
	return nil
}

// A stringList is one string or a list of them.
type stringList []string

func (l *stringList) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		*l = make(stringList, 1)
		return json.Unmarshal(text, &(*l)[0])
	}
	return json.Unmarshal(text, (*[]string)(l))
}

func checkRange[T int64 | float64](name string, value *T, low, high T) error {
	if value != nil && (*value < low || *value > high) {
		return invalidParam(name, "'%s' is %v; expected a number from %v to %v", name, *value, low, high)
	}
	return nil
}

// check refuses values that OpenAI refuses, and drops those that ask for nothing.
func (r *textRequest) check() error {
	if r.Model == "" {
		return invalidParam("model", "'model' is missing; expected one of the names that GET /v1/models lists")
	}
	for _, err := range []error{
		checkRange("max_tokens", r.MaxTokens, 1, math.MaxInt32), checkRange("min_tokens", r.MinTokens, 0, math.MaxInt32),
		checkRange("temperature", r.Temperature, 0, 2), checkRange("top_p", r.TopP, 0, 1), checkRange("top_k", r.TopK, -1, math.MaxInt32),
		checkRange("frequency_penalty", r.FrequencyPenalty, -2, 2), checkRange("presence_penalty", r.PresencePenalty, -2, 2),
		checkRange("repetition_penalty", r.RepetitionPenalty, 0.01, 100),
	} {
		if err != nil {
			return err
		}
	}
	if len(r.Stop) > maxStops || slices.ContainsFunc(r.Stop, func(stop string) bool { return len(stop) > maxStopLength }) {
		return invalidParam("stop", "'stop' is too large; expected up to %d strings of up to %d bytes", maxStops, maxStopLength)
	}
	r.Stop = slices.DeleteFunc(r.Stop, func(stop string) bool { return stop == "" })
	return nil
}

// decodeText reads the body into a route's request, which embeds shared and adds its own fields.
func (x *Exchange) decodeText(request any, shared *textRequest, own ...string) error {
	var fields map[string]json.RawMessage
	if err := x.decode(&fields, request); err != nil {
		return err
	}
	if err := refuseOthers("", fields, sharedFields, harmlessFields, own); err != nil {
		return err
	}
	return shared.check()
}
