package backend

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/nerite-server/nerite/proto/inference"
)

// Latest stands for the highest version of a model that is served.
const Latest int64 = -1

// Host is what a model may ask of the server. Its methods may be called concurrently.
type Host interface {
	// Infer queues a request and returns. Unless it returns an error, the request's Sender gets
	// responses up to a final one, possibly before Infer has returned. Infer keeps no reference
	// to the Request itself, but shares its slices and maps, which must not change afterwards.
	Infer(model string, version int64, request *Request) error
	// Config returns the config of a served model, which must not be changed.
	Config(model string, version int64) (*inference.ModelConfig, error)
	Ready(ctx context.Context, model string, version int64) bool
	// Load returns when the model serves. It needs explicit model control.
	Load(ctx context.Context, model string, override Override) error
	// Unload stops serving the model and returns without waiting for its requests to end.
	Unload(ctx context.Context, model string, dependents bool) error
	// Metrics is the registry behind /metrics.
	Metrics() prometheus.Registerer
}

// Override replaces what the repository holds for a model. The zero value replaces nothing.
type Override struct {
	// Config is a ModelConfig in JSON.
	Config string
	// Files, by paths such as "1/model.onnx", stand in for the whole folder. They need a Config.
	Files map[string][]byte
}
