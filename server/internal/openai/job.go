package openai

import (
	"context"
	"encoding/json"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/tracing"
	"github.com/nerite-server/nerite/server/internal/service"
	"github.com/nerite-server/nerite/server/internal/task"
)

// routeOf has the route of each kind of model.
var routeOf = map[task.Kind]string{
	task.Embedder: "/v1/embeddings", task.Reranker: "/v1/rerank", task.TextClassifier: "/v1/classify", task.PictureClassifier: "/v1/classify",
}

// A job is the work of one request on a borrowed model.
type job struct {
	task.Job
	model string
}

// withJob borrows a model that is of one of the kinds, and runs do under one span. The field is
// the one of the request that lists the items.
func (x *Exchange) withJob(model, field string, kinds []task.Kind, do func(context.Context, *job) error) (err error) {
	// A name on the hub stands for the folder that pull makes for it. No folder's name has a slash.
	c := &service.Call{Model: path.Base(model)}
	defer c.Close()
	if model == "" {
		if c.Model, err = x.onlyModel(kinds); err != nil {
			return err
		}
	}
	if err := x.Bind(x.Request.Context(), c); backend.CodeOf(err) == backend.NotFound {
		return detailedError{backend.Errorf(backend.NotFound, "the model %.200q is not served; GET /v1/models lists those that are", model), "model", ""}
	} else if err != nil {
		return err
	}
	pipeline, err := task.Of(c.Bound)
	if err != nil {
		return detailedError{error: err, param: "model"}
	}
	if !slices.Contains(kinds, pipeline.Kind) {
		return invalidParam("model", "the model '%s' %v; use it at %s", c.Model, pipeline.Kind, routeOf[pipeline.Kind])
	}
	ctx, span := tracing.Start(c.Context, c.Model, c.Bound.Version, "")
	if start := time.Now(); span != nil {
		defer func() { span.End(start, start, time.Now(), 0, err) }()
	}
	return do(ctx, &job{task.Job{Pipeline: pipeline, Field: field, Parameters: c.Parameters}, c.Model})
}

// onlyModel chooses the model for a request that names none, as those of TEI's clients do.
func (x *Exchange) onlyModel(kinds []task.Kind) (string, error) {
	ctx, repository := x.Request.Context(), x.Service.Repository
	models, err := x.available(ctx)
	if err != nil {
		return "", err
	}
	if len(models) == 1 {
		return models[0].ID, nil
	}
	var names []string
	for _, model := range models {
		if len(repository.Versions(model.ID)) == 0 { // It would have to be loaded to tell its kind.
			return "", invalidParam("model", "'model' is missing; expected one of the names that GET /v1/models lists")
		}
		if m, err := repository.Acquire(ctx, model.ID, "", backend.Sequence{}); err == nil { // Or it has just gone.
			if pipeline, err := task.Of(m); err == nil && slices.Contains(kinds, pipeline.Kind) {
				names = append(names, model.ID)
			}
			m.Release()
		}
	}
	if len(names) != 1 {
		return "", invalidParam("model", "'model' is missing, and %d models serve this route; expected a name that GET /v1/models lists", len(names))
	}
	return names[0], nil
}

type taskUsage struct {
	PromptTokens int `json:"prompt_tokens"`
	TotalTokens  int `json:"total_tokens"`
}

func (j *job) usage() taskUsage { return taskUsage{j.Tokens, j.Tokens} }

// truncationFields has the spellings of TEI, Cohere, Jina and vLLM.
type truncationFields struct {
	Truncate   json.RawMessage `json:"truncate"`
	Truncation *bool           `json:"truncation"`
	Direction  string          `json:"truncation_direction"`
	Tokens     *int            `json:"truncate_prompt_tokens"`
}

func (f *truncationFields) parse() (t task.Truncation, err error) {
	switch strings.ToLower(string(f.Truncate)) {
	case "", "null", "true", `"end"`, `"right"`:
	case "false", `"none"`:
		t.Refuse = true
	case `"start"`, `"left"`:
		t.Left = true
	default:
		return t, invalidParam("truncate", `'truncate' is %.40s; expected true, false, "END", "START" or "NONE"`, f.Truncate)
	}
	switch strings.ToLower(f.Direction) {
	case "", "right":
	case "left":
		t.Left = true
	default:
		return t, invalidParam("truncation_direction", `'truncation_direction' is %.40q; expected "left" or "right"`, f.Direction)
	}
	if t.Refuse = t.Refuse || f.Truncation != nil && !*f.Truncation; f.Tokens != nil && *f.Tokens != -1 { // For vLLM, -1 is the model's limit.
		t.MaxTokens, err = positive("truncate_prompt_tokens", f.Tokens)
	}
	return t, err
}

// positive returns an optional count, or zero if it was not given.
func positive(field string, value *int) (int, error) {
	switch {
	case value == nil:
		return 0, nil
	case *value < 1:
		return 0, invalidParam(field, "'%s' is %d; expected a whole number from 1", field, *value)
	}
	return *value, nil
}
