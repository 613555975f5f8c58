// Package load puts a model of any v2 server under load, and reports what its callers get.
package load

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/nerite-server/nerite/proto/inference"
)

// A transport speaks one of the protocol's two forms. Its methods may run at once.
type transport interface {
	metadata(ctx context.Context) (*inference.ModelMetadataResponse, error)
	config(ctx context.Context) (*inference.ModelConfig, error)
	statistics(ctx context.Context) (*inference.ModelStatisticsResponse, error)
	// prepare encodes a request, and returns a function that sends it and waits for its whole answer.
	prepare(r Request, decoupled bool) (call, error)
	close()
}

type call func(ctx context.Context) error

// A Target names a model of a running server.
type Target struct {
	// URL starts with http, https, grpc or grpcs. Without one of them it means http.
	URL string
	// Version may be empty for the server's choice.
	Model, Version string
	// Headers are lines such as "Authorization: Bearer secret".
	Headers []string
}

// A Client calls one model.
type Client struct {
	transport
	meta *inference.ModelMetadataResponse
	// settings is nil where the server does not show configs, which is an extension of the protocol.
	settings *inference.ModelConfig
}

// Dial connects to the target and asks what its model takes. The caller closes the client.
func Dial(ctx context.Context, target Target) (*Client, error) {
	t, err := newTransport(target)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	c := &Client{transport: t}
	if c.meta, err = t.metadata(ctx); err != nil {
		t.close()
		return nil, fmt.Errorf("cannot read the metadata of model %q at %s: %w", target.Model, target.URL, err)
	}
	c.settings, _ = t.config(ctx)
	return c, nil
}

// Close ends the client's connections.
func (c *Client) Close() { c.close() }

func newTransport(target Target) (transport, error) {
	headers := http.Header{}
	for _, line := range target.Headers {
		name, value, ok := strings.Cut(line, ":")
		if !ok {
			return nil, fmt.Errorf("header %q has no colon; expected 'Name: value'", line)
		}
		headers.Add(strings.TrimSpace(name), strings.TrimSpace(value))
	}
	text := target.URL
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	if address, err := url.Parse(text); err == nil && address.Host != "" {
		switch address.Scheme {
		case "http", "https":
			return newHTTP(address, target, headers), nil
		case "grpc", "grpcs":
			return newGRPC(address, target, headers)
		}
	}
	return nil, fmt.Errorf("%q is not a server's address; expected HOST:PORT, after http://, https://, grpc:// or grpcs://", target.URL)
}
