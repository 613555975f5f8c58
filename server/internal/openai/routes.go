// Package openai serves the routes that take text and pictures in place of tensors: OpenAI's, and
// those of the other providers whose clients are in wide use. It only translates. Reading bodies,
// credentials and limits are the work of the HTTP front end, which hands each request over as an Exchange.
package openai

import (
	"context"
	"net/http"

	"github.com/nerite-server/nerite/server/internal/auth"
	"github.com/nerite-server/nerite/server/internal/service"
)

// A Route is one method on one path. Its handler answers, or returns an error before it has
// written anything.
type Route struct {
	Method, Path string
	Area         auth.Area
	Handle       func(*Exchange) error
}

// Routes lists what the package serves.
func Routes() []Route {
	const get, post = http.MethodGet, http.MethodPost
	return []Route{
		{get, "/v1/models", auth.Index, listModels},
		{get, "/v1/models/{model}", auth.Metadata, describeModel},
		{post, "/v1/chat/completions", auth.Inference, completeChat},
		{post, "/v1/completions", auth.Inference, completeText},
		{post, "/v1/embeddings", auth.Inference, createEmbeddings},
		{post, "/v1/classify", auth.Inference, classify},
		{post, "/v1/rerank", auth.Inference, rerank},
		{post, "/v2/rerank", auth.Inference, rerank},
		{post, "/rerank", auth.Inference, rerank},
	}
}

// An Exchange is one request that has passed the checks of its route, and the means to answer it.
type Exchange struct {
	Service *service.Service
	Request *http.Request
	Transport
}

// Transport is what the HTTP front end does for an Exchange. Only Bind may be called concurrently.
type Transport interface {
	// ReadBody returns the decompressed body, which is valid until the handler returns.
	ReadBody() ([]byte, error)
	// Bind adds the forwarded headers to a call, and does what service.Service.Bind does.
	Bind(ctx context.Context, c *service.Call) error
	// Reply sends JSON with the status 200.
	Reply(json []byte)
	// BeginEvents sends the headers of a stream of events, and Event sends one of those.
	BeginEvents()
	Event(data []byte)
}
