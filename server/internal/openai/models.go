package openai

import (
	"context"
	"slices"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/repository"
	"github.com/nerite-server/nerite/server/internal/task"
)

type modelObject struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	OwnedBy string `json:"owned_by"`
}

// available returns the models that would answer a request, with those that wait to be loaded on demand.
func (x *Exchange) available(ctx context.Context) ([]modelObject, error) {
	repository := x.Service.Repository
	index, err := repository.Index(ctx, false)
	models := []modelObject{}
	for _, line := range index {
		listed := len(models) > 0 && models[len(models)-1].ID == line.Name
		if !listed && (line.State == "READY" || len(repository.Versions(line.Name)) == 0 && repository.ModelReady(ctx, line.Name, "") == nil) {
			models = append(models, modelObject{ID: line.Name, Object: "model", OwnedBy: x.Service.Name})
		}
	}
	return models, err
}

func listModels(x *Exchange) error {
	models, err := x.available(x.Request.Context())
	if err != nil {
		return err
	}
	return x.answer(map[string]any{"object": "list", "data": models})
}

func describeModel(x *Exchange) error {
	models, err := x.available(x.Request.Context())
	if err != nil {
		return err
	}
	name := x.Request.PathValue("model")
	at := slices.IndexFunc(models, func(m modelObject) bool { return m.ID == name })
	if at < 0 {
		return backend.Errorf(backend.NotFound, "the model %.200q is not served; GET /v1/models lists those that are", name)
	}
	return x.answer(models[at])
}

// TaskOf returns what a borrowed model does at these routes: chat, embed, rerank, classify_text,
// classify_picture, or nothing.
func TaskOf(m *repository.Model) string {
	if checkTextModel(m.Config, &textRequest{}) == nil {
		return "chat"
	}
	pipeline, err := task.Of(m)
	if err != nil {
		return ""
	}
	return map[task.Kind]string{
		task.Embedder: "embed", task.Reranker: "rerank", task.TextClassifier: "classify_text", task.PictureClassifier: "classify_picture",
	}[pipeline.Kind]
}
