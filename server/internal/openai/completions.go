package openai

import (
	"encoding/json"

	"github.com/nerite-server/nerite/server/internal/service"
)

const maxPrompts = 128

var completionsDialect = dialect{
	idPrefix: "cmpl-", object: "text_completion", chunkObject: "text_completion", promptField: "prompt",
	content: func(text string, _, _ bool) map[string]any { return map[string]any{"text": text} },
}

func completeText(x *Exchange) error {
	var r struct {
		textRequest
		Prompt json.RawMessage `json:"prompt"`
		Echo   bool            `json:"echo"`
	}
	if err := x.decodeText(&r, &r.textRequest, "prompt", "echo"); err != nil {
		return err
	}
	var texts stringList
	if json.Unmarshal(r.Prompt, &texts) != nil || len(texts) == 0 || len(texts) > maxPrompts {
		return invalidParam("prompt", "'prompt' must be a string, or a list of 1 to %d strings; token numbers are not supported", maxPrompts)
	}
	prompts := make([]prompter, len(texts))
	for i, text := range texts {
		prompts[i].prompt = func(*service.Call) (string, error) { return text, nil }
		if r.Echo {
			prompts[i].echo = text
		}
	}
	return x.generate(completionsDialect, &r.textRequest, prompts...)
}
