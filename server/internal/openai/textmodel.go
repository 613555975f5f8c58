package openai

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/proto/inference"
)

// This file has the contract of Triton's OpenAI front end. That has two forms: vLLM's, with the
// settings as JSON in sampling_parameters, and TensorRT-LLM's, with an input for each setting. A
// model gets those inputs of either form that its config declares.

// builtInBackend runs language models for `nerite pull`.
const builtInBackend = "genai"

// openEndedTokens is the max_tokens of a chat that gives none, for a model that may need one.
const openEndedTokens = 1024

// A setting is a field of the request, and the input that takes it in TensorRT-LLM's form.
type setting struct {
	field, input string
	value        any
	// asked is false if the request leaves the field out, or gives the value that changes nothing.
	asked bool
}

func numberSetting[T int64 | float64](field, input string, given *T, neutral ...T) setting {
	if given == nil {
		return setting{field: field, input: input}
	}
	return setting{field, input, *given, !slices.Contains(neutral, *given)}
}

func (s *samplingFields) settings() []setting {
	return []setting{
		numberSetting("max_tokens", "max_tokens", s.MaxTokens),
		numberSetting("temperature", "temperature", s.Temperature),
		numberSetting("top_p", "top_p", s.TopP, 1),
		numberSetting("seed", "seed", s.Seed),
		numberSetting("frequency_penalty", "frequency_penalty", s.FrequencyPenalty, 0),
		numberSetting("presence_penalty", "presence_penalty", s.PresencePenalty, 0),
		numberSetting("top_k", "top_k", s.TopK),
		numberSetting("min_tokens", "min_tokens", s.MinTokens, 0),
		numberSetting("repetition_penalty", "repetition_penalty", s.RepetitionPenalty, 1),
		{field: "logit_bias", asked: len(s.LogitBias) > 0},
		{field: "ignore_eos", asked: s.IgnoreEOS},
	}
}

// withDefaults fills in what Triton's front end always sends, since a model may rely on it.
func (s samplingFields) withDefaults(chat, builtIn bool) samplingFields {
	tokens, temperature := new(int64(16)), 1.0
	if chat {
		tokens, temperature = new(int64(openEndedTokens)), 0.7
	}
	if chat && builtIn {
		tokens = nil // The answer may fill the context.
	}
	s.MaxTokens, s.Temperature, s.TopP = cmp.Or(s.MaxTokens, tokens), cmp.Or(s.Temperature, &temperature), cmp.Or(s.TopP, new(1.0))
	s.FrequencyPenalty, s.PresencePenalty = cmp.Or(s.FrequencyPenalty, new(0.0)), cmp.Or(s.PresencePenalty, new(0.0))
	return s
}

func declares(config *inference.ModelConfig, input string) bool {
	return slices.ContainsFunc(config.GetInput(), func(each *inference.ModelInput) bool { return each.GetName() == input })
}

// checkTextModel refuses a model that does not follow the contract, or has no input for a setting.
func checkTextModel(config *inference.ModelConfig, r *textRequest) error {
	answers := slices.ContainsFunc(config.GetOutput(), func(each *inference.ModelOutput) bool { return each.GetName() == "text_output" })
	if !answers || !declares(config, "text_input") {
		return invalidParam("model", "the model '%s' does not generate text; expected one with the input text_input and the output text_output", r.Model)
	}
	for _, s := range r.settings() {
		if s.asked && !declares(config, "sampling_parameters") && !declares(config, s.input) {
			return detailedError{param: s.field, code: "unsupported_parameter", error: invalidParam(s.field,
				"'%s' is not supported by the model '%s', which has no input for it; leave it out, or give the model the input sampling_parameters", s.field, r.Model)}
		}
	}
	return nil
}

// textInputs returns the inputs for one prompt, which for a chat has been through the template.
func textInputs(config *inference.ModelConfig, r *textRequest, prompt string, chat bool) (inputs []backend.Tensor, err error) {
	builtIn := config.GetBackend() == builtInBackend
	filled := r.withDefaults(chat, builtIn)
	parameters, _ := json.Marshal(struct { // Its numbers came from JSON.
		samplingFields
		N         int  `json:"n"`
		IgnoreEOS bool `json:"ignore_eos"`
	}{filled, 1, r.IgnoreEOS})
	values := map[string]any{
		"text_input": []string{prompt}, "sampling_parameters": []string{string(parameters)},
		// The built-in backend always streams, so that the metrics see each token.
		"stream":                  r.Stream && backend.TraitsOf(config).Decoupled || builtIn,
		"exclude_input_in_output": true, "sampling_param_exclude_input_from_output": true, "add_special_tokens": !chat,
		"return_num_input_tokens": true, "return_num_output_tokens": true, "return_finish_reason": true, "return_logprobs": false,
	}
	if len(r.Stop) > 0 {
		values["stop_words"] = []string(r.Stop)
	}
	for _, s := range filled.settings() {
		values[s.input] = s.value
	}
	for _, declared := range config.GetInput() {
		if value := values[declared.GetName()]; value != nil {
			t, ok := inputTensor(declared, config.GetMaxBatchSize() > 0, value)
			if !ok {
				return nil, invalidParam("model", "the input '%s' of the model '%s' is of %s, which cannot hold %.80v",
					declared.GetName(), r.Model, declared.GetDataType(), value)
			}
			inputs = append(inputs, t)
		}
	}
	return inputs, nil
}

// inputTensor gives a value the declared type and rank.
func inputTensor(declared *inference.ModelInput, batched bool, value any) (t backend.Tensor, ok bool) {
	name, shape := declared.GetName(), slices.Repeat([]int64{1}, max(1, len(declared.GetDims())))
	if batched {
		shape = append(shape, 1)
	}
	whole, isWhole := value.(int64)
	fraction, isFraction := value.(float64)
	switch declared.GetDataType() {
	case inference.DataType_TYPE_STRING:
		texts, ok := value.([]string)
		shape[len(shape)-1] = int64(len(texts))
		return backend.NewStrings(name, shape, texts), ok
	case inference.DataType_TYPE_BOOL:
		flag, ok := value.(bool)
		return backend.NewTensor(name, shape, []bool{flag}), ok
	case inference.DataType_TYPE_FP32:
		return backend.NewTensor(name, shape, []float32{float32(fraction)}), isFraction
	case inference.DataType_TYPE_FP64:
		return backend.NewTensor(name, shape, []float64{fraction}), isFraction
	case inference.DataType_TYPE_INT32:
		return backend.NewTensor(name, shape, []int32{int32(whole)}), isWhole && int64(int32(whole)) == whole
	case inference.DataType_TYPE_UINT32:
		return backend.NewTensor(name, shape, []uint32{uint32(whole)}), isWhole && int64(uint32(whole)) == whole
	case inference.DataType_TYPE_INT64:
		return backend.NewTensor(name, shape, []int64{whole}), isWhole
	case inference.DataType_TYPE_UINT64:
		return backend.NewTensor(name, shape, []uint64{uint64(whole)}), isWhole
	}
	return t, false
}

// A piece is one response of a model.
type piece struct {
	text, finishReason        string
	inputTokens, outputTokens int64
	counted                   bool
	err                       error
	final                     bool
}

func readPiece(response *backend.Response) piece {
	p := piece{err: response.Err, final: response.Final}
	p.inputTokens, p.outputTokens, p.counted = backend.TokenCounts(response.Outputs)
	for _, t := range response.Outputs {
		switch {
		case t.Name == "text_output" && t.Type != backend.Bytes:
			p.err = backend.Errorf(backend.Internal, "the model's text_output is of the type %v; expected BYTES", t.Type)
		case t.Name == "text_output":
			p.text = string(bytes.Join(t.Strings(), nil))
		case t.Name == "finish_reason" && t.Type == backend.Bytes:
			p.finishReason = string(bytes.Join(t.Strings(), nil))
		}
	}
	return p
}

// count adds the next piece to the totals of an answer.
func (p *piece) count(next piece) {
	p.inputTokens, p.outputTokens = max(p.inputTokens, next.inputTokens), p.outputTokens+next.outputTokens
	p.finishReason, p.counted = cmp.Or(next.finishReason, p.finishReason), p.counted || next.counted
}

// exhausted reports whether an answer ended for lack of tokens. Not every model says why it ended.
func (p *piece) exhausted(maxTokens *int64) bool {
	if p.finishReason == "length" || p.finishReason == "stop" {
		return p.finishReason == "length"
	}
	return maxTokens != nil && p.outputTokens >= *maxTokens
}

// explainRefusal adds OpenAI's param and code to a model's error, where its text gives them.
func explainRefusal(err error, promptField string) error {
	if backend.CodeOf(err) != backend.InvalidArgument {
		return err
	}
	if strings.Contains(err.Error(), "maximum context length") {
		return detailedError{error: err, param: promptField, code: "context_length_exceeded"}
	}
	for _, field := range sharedFields {
		if strings.HasPrefix(err.Error(), "'"+field+"' is not supported") {
			return detailedError{error: err, param: field, code: "unsupported_parameter"}
		}
	}
	return err
}
