package load

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/nerite-server/nerite/proto/inference"
)

// httpTransport sends tensors as JSON, which every v2 server takes.
type httpTransport struct {
	client  http.Client
	model   string // The model's URL.
	headers http.Header
}

func newHTTP(address *url.URL, target Target, headers http.Header) *httpTransport {
	model := address.JoinPath("v2", "models", url.PathEscape(target.Model))
	if target.Version != "" {
		model = model.JoinPath("versions", url.PathEscape(target.Version))
	}
	headers.Set("Content-Type", "application/json")
	connections := &http.Transport{MaxIdleConnsPerHost: MaxClients, DisableCompression: true}
	return &httpTransport{client: http.Client{Transport: connections}, model: model.String(), headers: headers}
}

func (h *httpTransport) do(ctx context.Context, method, path string, body []byte, answer io.Writer) error {
	request, err := http.NewRequestWithContext(ctx, method, h.model+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = h.headers
	response, err := h.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		var refusal struct{ Error string }
		_ = json.NewDecoder(io.LimitReader(response.Body, 64<<10)).Decode(&refusal) // The status says enough.
		return fmt.Errorf("%s: %s", response.Status, refusal.Error)
	}
	_, err = io.Copy(answer, response.Body)
	return err
}

func (h *httpTransport) get(ctx context.Context, path string, into proto.Message) error {
	var text bytes.Buffer
	if err := h.do(ctx, http.MethodGet, path, nil, &text); err != nil {
		return err
	}
	return protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(text.Bytes(), into)
}

func (h *httpTransport) metadata(ctx context.Context) (*inference.ModelMetadataResponse, error) {
	meta := &inference.ModelMetadataResponse{}
	return meta, h.get(ctx, "", meta)
}

func (h *httpTransport) config(ctx context.Context) (*inference.ModelConfig, error) {
	config := &inference.ModelConfig{}
	if err := h.get(ctx, "/config", config); err != nil {
		return nil, err
	}
	return config, nil
}

func (h *httpTransport) statistics(ctx context.Context) (*inference.ModelStatisticsResponse, error) {
	statistics := &inference.ModelStatisticsResponse{}
	return statistics, h.get(ctx, "/stats", statistics)
}

func (h *httpTransport) prepare(r Request, decoupled bool) (call, error) {
	if decoupled {
		return nil, errors.New("the model is decoupled, so it answers only on a gRPC stream; give its grpc:// address")
	}
	body, err := json.Marshal(r)
	return func(ctx context.Context) error { return h.do(ctx, http.MethodPost, "/infer", body, io.Discard) }, err
}

func (h *httpTransport) close() { h.client.CloseIdleConnections() }
