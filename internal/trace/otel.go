package trace

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	oteltrace "go.opentelemetry.io/otel/trace"
)

// Export says how spans reach a collector. What is zero is left to the OTEL_ variables,
// and then to OpenTelemetry's defaults.
type Export struct {
	URL *url.URL
	// Service is the service.name, unless Resource or a variable has one.
	Service string
	// Resource has entries of the form KEY=VALUE.
	Resource []string
	// QueueSize and BatchSize count spans.
	QueueSize, BatchSize int
	DelayMillis          int
}

const (
	tracesPath = "/v1/traces"
	// The specification's default. Go's exporter alone would ask for TLS.
	defaultURL = "http://localhost:4318" + tracesPath
)

// ParseURL reads a collector's address. As in Triton, it may lack a scheme.
func ParseURL(text string) (*url.URL, error) {
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	address, err := url.Parse(text)
	if err != nil || address.Hostname() == "" || address.Scheme != "http" && address.Scheme != "https" {
		return nil, errors.New("expected a URL such as " + defaultURL)
	}
	address.Path = cmp.Or(address.Path, tracesPath)
	return address, nil
}

// An exporter makes spans, and sends them from a queue that drops what it has no room for.
type exporter struct {
	provider *sdktrace.TracerProvider
	tracer   oteltrace.Tracer
	// described is what the settings route adds in this mode.
	described map[string]string
}

func newExporter(e Export, log *slog.Logger) (*exporter, error) {
	queue := setting(e.QueueSize, "OTEL_BSP_MAX_QUEUE_SIZE", sdktrace.DefaultMaxQueueSize)
	batch := min(queue, setting(e.BatchSize, "OTEL_BSP_MAX_EXPORT_BATCH_SIZE", sdktrace.DefaultMaxExportBatchSize))
	delay := setting(e.DelayMillis, "OTEL_BSP_SCHEDULE_DELAY", sdktrace.DefaultScheduleDelay)
	described := map[string]string{
		"bsp_max_queue_size": strconv.Itoa(queue), "bsp_max_export_batch_size": strconv.Itoa(batch), "bsp_schedule_delay": strconv.Itoa(delay),
	}

	var options []otlptracehttp.Option
	if e.URL != nil {
		described["url"] = (&url.URL{Scheme: e.URL.Scheme, Host: e.URL.Host, Path: e.URL.Path}).String()
		options = append(options, otlptracehttp.WithEndpointURL(described["url"]))
		if user := e.URL.User; user != nil {
			password, _ := user.Password()
			basic := base64.StdEncoding.EncodeToString([]byte(user.Username() + ":" + password))
			options = append(options, otlptracehttp.WithHeaders(map[string]string{"Authorization": "Basic " + basic}))
		}
	} else if os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT") == "" && os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") == "" {
		options = append(options, otlptracehttp.WithEndpointURL(defaultURL))
	}
	client, err := otlptracehttp.New(context.Background(), options...)
	if err != nil {
		return nil, fmt.Errorf("setting up the export of traces: %w", err)
	}

	var given []attribute.KeyValue
	for _, pair := range e.Resource {
		key, value, _ := strings.Cut(keep(pair), "=")
		given, described["resource"] = append(given, attribute.String(key, value)), pair
	}
	about, err := resource.New(context.Background(), resource.WithAttributes(attribute.String("service.name", e.Service)),
		resource.WithTelemetrySDK(), resource.WithFromEnv(), resource.WithAttributes(given...))
	if err != nil {
		log.Warn("some of OTEL_RESOURCE_ATTRIBUTES is left out", "error", err)
	}
	limits := sdktrace.NewSpanLimits()
	if os.Getenv("OTEL_SPAN_EVENT_COUNT_LIMIT") == "" {
		limits.EventCountLimit += maxActivities
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithResource(about), sdktrace.WithRawSpanLimits(limits), sdktrace.WithBatcher(&watchedClient{SpanExporter: client, log: log},
		sdktrace.WithMaxQueueSize(queue), sdktrace.WithMaxExportBatchSize(batch), sdktrace.WithBatchTimeout(time.Duration(delay)*time.Millisecond)))
	return &exporter{provider: provider, tracer: provider.Tracer("neso"), described: described}, nil
}

func setting(given int, variable string, otherwise int) int {
	n, _ := strconv.Atoi(os.Getenv(variable))
	return cmp.Or(given, max(n, 0), otherwise)
}

// A watchedClient logs when an outage begins and ends, and not each batch that it costs.
type watchedClient struct {
	sdktrace.SpanExporter
	log  *slog.Logger
	lost atomic.Int64
}

func (w *watchedClient) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	if err := w.SpanExporter.ExportSpans(ctx, spans); err != nil {
		if w.lost.Add(int64(len(spans))) == int64(len(spans)) {
			w.log.Warn("spans are being dropped, as the collector does not take them", "error", err)
		}
	} else if lost := w.lost.Swap(0); lost > 0 {
		w.log.Info("the collector takes spans again", "refused", lost)
	}
	return nil
}

func (e *exporter) close(ctx context.Context) error { return e.provider.Shutdown(ctx) }

// extract returns a context with the caller's span. A nil exporter finds none.
func (e *exporter) extract(parent, state string) context.Context {
	if e == nil || parent == "" {
		return context.Background()
	}
	return propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{ParentHeader: parent, StateHeader: state})
}

func contextOf(span oteltrace.Span) string {
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(below(span), carrier)
	text, _ := json.Marshal(carrier) // strings always encode
	return string(text)
}

func below(span oteltrace.Span) context.Context {
	return oteltrace.ContextWithSpan(context.Background(), span)
}

func (e *exporter) startCall(c *Call) oteltrace.Span {
	_, span := e.tracer.Start(c.caller, "InferRequest", oteltrace.WithSpanKind(oteltrace.SpanKindServer), oteltrace.WithTimestamp(c.began))
	return span
}

func (e *exporter) startStep(s *step, parent oteltrace.Span) oteltrace.Span {
	attributes := []attribute.KeyValue{
		attribute.String("triton.model_name", s.model), attribute.Int64("triton.model_version", s.version),
		attribute.Int64("triton.trace_id", int64(s.id)), attribute.Int64("triton.trace_parent_id", int64(s.parentID)),
	}
	if s.requestID != "" {
		attributes = append(attributes, attribute.String("triton.request_id", s.requestID))
	}
	_, span := e.tracer.Start(below(parent), s.model, oteltrace.WithTimestamp(s.received), oteltrace.WithAttributes(attributes...))
	return span
}

func (e *exporter) endStep(s *step) {
	if s.compute != nil {
		b := &s.batch
		_, compute := e.tracer.Start(below(s.span), "compute", oteltrace.WithTimestamp(s.compute[0].at), oteltrace.WithLinks(b.links...),
			oteltrace.WithAttributes(attribute.Int64("neso.batch.id", int64(b.id)), attribute.Int("neso.batch.size", b.rows), attribute.Int("neso.batch.requests", b.requests)))
		endSpan(compute, s.compute, nil)
	}
	e.addActivities(s)
	if s.cacheHit {
		s.span.SetAttributes(attribute.Bool("neso.cache.hit", true))
	}
	endSpan(s.span, s.stamps(), s.err)
}

// endSpan ends a span at the last of its stamps.
func endSpan(span oteltrace.Span, stamps []stamp, err error) {
	for _, s := range stamps {
		span.AddEvent(s.name, oteltrace.WithTimestamp(s.at))
	}
	if err != nil {
		span.SetStatus(codes.Error, keep(err.Error()))
	}
	span.End(oteltrace.WithTimestamp(stamps[len(stamps)-1].at))
}
