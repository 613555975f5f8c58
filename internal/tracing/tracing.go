// Package tracing sends OpenTelemetry spans of sampled requests, under Triton's trace settings.
package tracing

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/zap"
)

// Options says where spans go and which requests get them.
type Options struct {
	// URL takes OTLP over HTTP. If it is empty, the OTEL_EXPORTER_OTLP_* variables decide.
	URL      string
	Resource map[string]string
	Settings Settings
	// Zero leaves OpenTelemetry's default.
	QueueSize, BatchSize int
	Delay                time.Duration
	// Log may be nil.
	Log *zap.Logger
}

// A Tracer is safe for concurrent use.
type Tracer struct {
	options Options
	active  atomic.Bool // Whether any settings are switched on.

	mu       sync.Mutex // Guards the fields below.
	provider *sdk.TracerProvider
	tracer   trace.Tracer
	global   sampler
	models   map[string]*sampler
}

// New returns a Tracer. It contacts nobody until a request is traced.
func New(options Options) (*Tracer, error) {
	if options.URL != "" {
		collector, err := url.Parse(options.URL)
		if err != nil || collector.Host == "" || collector.Scheme != "http" && collector.Scheme != "https" {
			return nil, fmt.Errorf("the trace URL is %q; expected one for OTLP over HTTP, such as http://HOST:4318/v1/traces", options.URL)
		}
		if collector.Path == "" {
			options.URL = collector.JoinPath("v1/traces").String()
		}
	}
	t := &Tracer{options: options, global: sampler{Settings: options.Settings}, models: map[string]*sampler{}}
	_, err := t.Update("", nil)
	return t, err
}

// loggedExporter keeps failures from OpenTelemetry's global handler, which bypasses the log.
type loggedExporter struct {
	sdk.SpanExporter
	log     *zap.Logger
	failing atomic.Bool // So that an outage is logged once.
}

func (e *loggedExporter) ExportSpans(ctx context.Context, spans []sdk.ReadOnlySpan) error {
	err := e.SpanExporter.ExportSpans(ctx, spans)
	if was := e.failing.Swap(err != nil); err != nil && !was {
		e.log.Warn("traces are lost until the collector takes them again", zap.Error(err))
	}
	return nil
}

// connect makes the provider when it is first needed.
func (t *Tracer) connect() error {
	if t.provider != nil {
		return nil
	}
	var endpoint []otlptracehttp.Option
	if t.options.URL != "" {
		endpoint = append(endpoint, otlptracehttp.WithEndpointURL(t.options.URL))
	}
	exporter, err := otlptracehttp.New(context.Background(), endpoint...)
	if err != nil {
		return err
	}
	var attributes []attribute.KeyValue
	for key, value := range t.options.Resource {
		attributes = append(attributes, attribute.String(key, value))
	}
	identity, err := resource.New(context.Background(), resource.WithAttributes(attribute.String("service.name", "nerite")),
		resource.WithFromEnv(), resource.WithAttributes(attributes...))
	if err != nil {
		return err
	}
	var batching []sdk.BatchSpanProcessorOption
	if t.options.QueueSize > 0 {
		batching = append(batching, sdk.WithMaxQueueSize(t.options.QueueSize))
	}
	if t.options.BatchSize > 0 {
		batching = append(batching, sdk.WithMaxExportBatchSize(t.options.BatchSize))
	}
	if t.options.Delay > 0 {
		batching = append(batching, sdk.WithBatchTimeout(t.options.Delay))
	}
	logged := &loggedExporter{SpanExporter: exporter, log: cmp.Or(t.options.Log, zap.NewNop())}
	t.provider = sdk.NewTracerProvider(sdk.WithResource(identity), sdk.WithBatcher(logged, batching...),
		sdk.WithSampler(sdk.AlwaysSample()))
	t.tracer = t.provider.Tracer("nerite")
	return nil
}

// Active reports whether any request could be traced.
func (t *Tracer) Active() bool { return t.active.Load() }

// Begin decides whether a client's request is traced, and if so returns a context that says so.
// A traceparent header decides by its sampled flag; other requests go by the rate.
func (t *Tracer) Begin(ctx context.Context, model, traceparent, tracestate string) context.Context {
	carrier := propagation.MapCarrier{"traceparent": traceparent, "tracestate": tracestate}
	continued := propagation.TraceContext{}.Extract(ctx, carrier)
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.take(model, trace.SpanContextFromContext(continued)) {
		return ctx
	}
	return context.WithValue(continued, tracerKey{}, t.tracer)
}

type tracerKey struct{}

// A Span is one model's part in a traced request.
type Span struct {
	ctx    context.Context
	tracer trace.Tracer
	span   trace.Span
}

// Start opens a span for a model if the context is that of a traced request, and else returns
// nil. Requests that the model makes under the new context become its children.
func Start(ctx context.Context, model string, version int64, requestID string) (context.Context, *Span) {
	tracer, ok := ctx.Value(tracerKey{}).(trace.Tracer)
	if !ok {
		return ctx, nil
	}
	kind := trace.SpanKindServer
	if parent := trace.SpanContextFromContext(ctx); parent.IsValid() && !parent.IsRemote() {
		kind = trace.SpanKindInternal
	}
	ctx, span := tracer.Start(ctx, model, trace.WithSpanKind(kind), trace.WithAttributes(
		attribute.String("triton.model_name", model), attribute.Int64("triton.model_version", version),
		attribute.String("triton.request_id", valid(requestID))))
	return ctx, &Span{ctx, tracer, span}
}

// longestText bounds what a span keeps of a caller's text, since spans outlive their requests.
const longestText = 4 << 10

// valid returns a short copy of text, in which no bad byte can fail the encoding of a whole batch of spans.
func valid(text string) string {
	return strings.Clone(strings.ToValidUTF8(text[:min(len(text), longestText)], "\uFFFD"))
}

// End closes the span, with children for the queue and, if the request ran, the computation.
func (s *Span) End(queued, started, ended time.Time, batchRows int, err error) {
	child := func(name string, from, to time.Time, attributes ...attribute.KeyValue) {
		_, span := s.tracer.Start(s.ctx, name, trace.WithTimestamp(from), trace.WithAttributes(attributes...))
		span.End(trace.WithTimestamp(to))
	}
	id := attribute.String("nerite.request_id", From(s.ctx).ID()) // The model's own span has Triton's attributes alone.
	if started.IsZero() {
		child("queue", queued, ended, id)
	} else {
		child("queue", queued, started, id)
		child("compute", started, ended, attribute.Int("nerite.batch_size", batchRows))
	}
	if err != nil {
		s.span.SetStatus(codes.Error, valid(err.Error()))
	}
	s.span.End(trace.WithTimestamp(ended))
}

// Close sends the spans that are left.
func (t *Tracer) Close(ctx context.Context) error {
	t.mu.Lock()
	provider := t.provider
	t.mu.Unlock()
	if provider == nil {
		return nil
	}
	return provider.Shutdown(ctx)
}
