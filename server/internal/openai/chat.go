package openai

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/repository"
	"github.com/nerite-server/nerite/server/internal/service"
)

const maxMessages = 10_000

var chatDialect = dialect{
	chat: true, idPrefix: "chatcmpl-", object: "chat.completion", chunkObject: "chat.completion.chunk", promptField: "messages",
	content: func(text string, streamed, first bool) map[string]any {
		switch {
		case !streamed:
			return map[string]any{"message": map[string]any{"role": "assistant", "content": text, "refusal": nil}}
		case first:
			return map[string]any{"delta": map[string]string{"role": "assistant", "content": text}}
		case text == "":
			return map[string]any{"delta": struct{}{}}
		}
		return map[string]any{"delta": map[string]string{"content": text}}
	},
}

// A message is what a template sees of one.
type message struct {
	Role       string `json:"role"`
	Content    string `json:"content"`
	Name       string `json:"name,omitempty"`
	ToolCallID string `json:"tool_call_id,omitempty"`
}

func completeChat(x *Exchange) error {
	var r struct {
		textRequest
		Messages            []json.RawMessage          `json:"messages"`
		MaxCompletionTokens *int64                     `json:"max_completion_tokens"`
		TemplateVariables   map[string]json.RawMessage `json:"chat_template_kwargs"`
	}
	if err := x.decodeText(&r, &r.textRequest, "messages", "max_completion_tokens", "chat_template_kwargs"); err != nil {
		return err
	}
	if err := checkRange("max_completion_tokens", r.MaxCompletionTokens, 1, math.MaxInt32); err != nil {
		return err
	}
	r.MaxTokens = cmp.Or(r.MaxCompletionTokens, r.MaxTokens)
	if len(r.Messages) == 0 || len(r.Messages) > maxMessages {
		return invalidParam("messages", "'messages' has %d items; expected 1 to %d", len(r.Messages), maxMessages)
	}
	messages := make([]message, len(r.Messages))
	for i, given := range r.Messages {
		if err := messages[i].read(fmt.Sprintf("messages[%d]", i), given); err != nil {
			return err
		}
	}
	variables := map[string]json.RawMessage{}
	maps.Copy(variables, r.TemplateVariables)
	variables["messages"], _ = json.Marshal(messages) // Strings can always be encoded.
	return x.generate(chatDialect, &r.textRequest, prompter{prompt: func(c *service.Call) (string, error) { return renderPrompt(c, variables) }})
}

// read takes a message as the client sent it. The path names it in errors.
func (m *message) read(path string, given json.RawMessage) error {
	var fields map[string]json.RawMessage
	if json.Unmarshal(given, &fields) != nil {
		return invalidParam(path, "'%s' is not an object; expected one with a role and a content", path)
	}
	if err := refuseOthers(path+".", fields, []string{"role", "content", "name", "tool_call_id"}); err != nil {
		return err
	}
	for name, text := range map[string]*string{"role": &m.Role, "name": &m.Name, "tool_call_id": &m.ToolCallID} {
		if value := fields[name]; value != nil && json.Unmarshal(value, text) != nil {
			return invalidParam(path+"."+name, "'%s.%s' is not a string", path, name)
		}
	}
	if m.Role == "developer" { // OpenAI's newer name for it is unknown to templates.
		m.Role = "system"
	}
	if !slices.Contains([]string{"system", "user", "assistant", "tool"}, m.Role) {
		return invalidParam(path+".role", "'%s.role' is %.40q; expected system, developer, user, assistant or tool", path, m.Role)
	}
	content := fields["content"]
	if empty := content == nil || string(content) == "null"; empty && m.Role == "assistant" || !empty && json.Unmarshal(content, &m.Content) == nil {
		return nil
	}
	var err error
	m.Content, err = joinParts(path+".content", content)
	return err
}

// joinParts makes one text of a list of content parts, since most templates take nothing else.
func joinParts(path string, content json.RawMessage) (string, error) {
	var parts []struct {
		Type string
		Text *string
	}
	if json.Unmarshal(content, &parts) != nil || parts == nil {
		return "", invalidParam(path, `'%s' must be a string, or a list of parts such as {"type": "text", "text": "Hello"}`, path)
	}
	texts := make([]string, len(parts))
	for i, part := range parts {
		if part.Type != "text" || part.Text == nil {
			path = fmt.Sprintf("%s[%d]", path, i)
			return "", invalidParam(path, `'%s' is of the type %.40q; only the type "text" is supported, and it needs a text`, path, part.Type)
		}
		texts[i] = *part.Text
	}
	return strings.Join(texts, "\n"), nil
}

// renderPrompt runs the chat template of the call's model. A template is a stranger's program, so
// it runs in a worker process of its own.
func renderPrompt(c *service.Call, variables map[string]json.RawMessage) (string, error) {
	step, err := c.Bound.Step(c.Context, repository.Step{Name: "chat_template", Config: &inference.ModelConfig{Backend: "chat_template"}})
	if err != nil {
		return "", err
	}
	encoded, _ := json.Marshal(variables) // They came from JSON.
	rendered := make(chan piece, 1)
	err = step.Infer(&backend.Request{
		Context: c.Context, Inputs: []backend.Tensor{backend.NewStrings("variables", []int64{1}, [][]byte{encoded})},
		Sender: backend.SenderFunc(func(response backend.Response) {
			p := piece{err: response.Err}
			for _, output := range response.Outputs {
				p.text = string(output.Strings()[0])
			}
			rendered <- p
		}),
	})
	if err != nil {
		return "", err
	}
	select {
	case p := <-rendered:
		return p.text, p.err
	case <-c.Context.Done():
		return "", c.Context.Err()
	}
}
