package hub

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nerite-server/nerite/internal/example"
	"github.com/nerite-server/nerite/internal/textfile"
	"github.com/nerite-server/nerite/proto/inference"
)

const (
	descriptionFile   = "config.json"
	tokenizerSettings = "tokenizer_config.json"
	templateFile      = "chat_template.jinja"
)

// A description is what pull reads of a model's config.json.
type description struct {
	Architectures []string
	Labels        map[string]string `json:"id2label"`
}

func (d description) is(suffix string) bool {
	return slices.ContainsFunc(d.Architectures, func(name string) bool { return strings.HasSuffix(name, suffix) })
}

func readJSON(path string, value any) error {
	text, err := textfile.Read(path)
	if err != nil {
		return err
	}
	return json.Unmarshal([]byte(text), value)
}

// hasTemplate reports whether a tokenizer's settings hold a chat template.
func hasTemplate(path string) bool {
	var settings struct {
		Template any `json:"chat_template"`
	}
	return readJSON(path, &settings) == nil && settings.Template != nil
}

func takesOnly(graph *inference.ModelConfig, names ...string) bool {
	return len(graph.GetInput()) > 0 && !slices.ContainsFunc(graph.GetInput(), func(input *inference.ModelInput) bool {
		return !slices.Contains(names, input.GetName())
	})
}

// samplePicture is a PNG file of one pixel.
const samplePicture = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"

// example returns a request for the model's task or, if it has none, a request with tensors.
func (p *pull) example(versionDir string) (route, body string) {
	has := func(name string) bool {
		_, err := os.Stat(filepath.Join(versionDir, name))
		return err == nil
	}
	var d description
	described := readJSON(filepath.Join(versionDir, descriptionFile), &d) == nil
	name, _ := json.Marshal(p.Name) // Text always has an encoding.
	task := func(route, fields string) (string, string) {
		return route, fmt.Sprintf(`{"model": %s, %s}`, name, fields)
	}
	switch generates := has("genai_config.json"); {
	case generates && (has(templateFile) || hasTemplate(filepath.Join(versionDir, tokenizerSettings))):
		return task("/v1/chat/completions", `"messages": [{"role": "user", "content": "What is a sea snail?"}], "max_tokens": 100`)
	case generates:
		return task("/v1/completions", `"prompt": "A sea snail is"`)
	}
	graph, err := p.Inspect(versionDir)
	if err != nil {
		return "", ""
	}
	text := described && has(tokenizerFile) && takesOnly(graph, "input_ids", "attention_mask", "token_type_ids")
	switch {
	case d.is("ForImageClassification") && has("preprocessor_config.json"):
		return task("/v1/classify", `"input": "`+samplePicture+`"`)
	case text && d.is("ForSequenceClassification") && len(d.Labels) == 1:
		return task("/v1/rerank", `"query": "What is a nerite?", "documents": ["A nerite is a small snail.", "Paris is in France."]`)
	case text && d.is("ForSequenceClassification"):
		return task("/v1/classify", `"input": "What a lovely day."`)
	case text && !slices.ContainsFunc(graph.GetOutput(), func(output *inference.ModelOutput) bool { return strings.HasSuffix(output.GetName(), "logits") }):
		return task("/v1/embeddings", `"input": "What a lovely day."`)
	}
	const mostElements = 64
	tensors, ok := example.Request(graph, mostElements)
	if !ok {
		return "", ""
	}
	encoded, _ := json.Marshal(tensors) // Text and numbers always have an encoding.
	return "/v2/models/" + url.PathEscape(p.Name) + "/infer", string(encoded)
}
