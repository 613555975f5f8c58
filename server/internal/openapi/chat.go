package openapi

import "maps"

func between(low, high float64) object {
	return object{"type": "number", "minimum": low, "maximum": high}
}

// textRequest adds the fields that chat and completions share.
func textRequest(own object, required string) object {
	tokens := object{"type": "integer", "minimum": 1}
	maps.Copy(own, object{
		"model": text, "stream": boolean, "stream_options": record(object{"include_usage": boolean}), "max_tokens": tokens,
		"temperature": between(0, 2), "top_p": between(0, 1), "seed": integer, "stop": textOrTexts,
		"frequency_penalty": between(-2, 2), "presence_penalty": between(-2, 2),
		"logit_bias": object{"type": "object", "additionalProperties": number},
		"top_k":      integer, "min_tokens": integer, "repetition_penalty": number, "ignore_eos": boolean,
	})
	return record(own, "model", required)
}

var textOrTexts = either(text, list(text))

// textAnswer describes an answer, or a chunk of one, whose choices have their text in one field.
func textAnswer(field string, content object) object {
	each := record(object{
		"index": integer, field: content, "logprobs": object{"type": "null"}, "finish_reason": choice("stop", "length", nil),
	}, "index", field, "finish_reason")
	usage := record(object{"prompt_tokens": integer, "completion_tokens": integer, "total_tokens": integer})
	return record(object{
		"id": text, "object": text, "created": integer, "model": text, "choices": list(each), "usage": either(usage, object{"type": "null"}),
	}, "id", "object", "created", "model", "choices")
}

// chunkSchemas names the events of the routes that stream when their request says so.
var chunkSchemas = map[string]string{"/v1/chat/completions": "ChatCompletionChunk", "/v1/completions": "Completion"}

func chatSchemas() object {
	part := record(object{"type": object{"const": "text"}, "text": text}, "type", "text")
	message := record(object{
		"role":    choice("system", "developer", "user", "assistant", "tool"),
		"content": either(text, list(part), object{"type": "null"}), "name": text, "tool_call_id": text,
	}, "role")
	said := record(object{"role": text, "content": text})
	return object{
		"ChatRequest": textRequest(object{
			"messages": list(message), "max_completion_tokens": integer, "chat_template_kwargs": object{"type": "object"},
		}, "messages"),
		"CompletionRequest":   textRequest(object{"prompt": textOrTexts, "echo": boolean}, "prompt"),
		"ChatCompletion":      textAnswer("message", said),
		"ChatCompletionChunk": textAnswer("delta", said),
		"Completion":          textAnswer("text", text),
	}
}
