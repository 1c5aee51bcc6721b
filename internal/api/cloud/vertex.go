package cloud

import (
	"bytes"
	"context"
	"net/http"
	"strings"

	"neso/internal/access"
	"neso/internal/infer"
)

// redirectHeader names another route, as Vertex AI lets a client reach only one.
const redirectHeader = "x-vertex-ai-triton-redirect"

// VertexAI is the contract of a custom container for predictions.
type VertexAI struct {
	Target
	PredictRoute, HealthRoute string
	// Metrics is nil if they are off.
	Metrics http.Handler
}

// BinaryType implements Platform.
func (VertexAI) BinaryType() (string, bool) {
	return "application/vnd.vertex-ai-triton.binary+json", false
}

// Route implements Platform.
func (v VertexAI) Route(r Request) Call {
	switch {
	case r.Path == v.HealthRoute && r.reads():
		return Call{Path: readyPath}
	case r.Path == v.PredictRoute:
		return v.predict(r)
	case r.Path == v.HealthRoute:
		return wrongMethod(r, "GET, HEAD")
	default:
		return noRoute(r, "POST "+v.PredictRoute+" and GET "+v.HealthRoute)
	}
}

func (v VertexAI) predict(r Request) Call {
	switch redirect := strings.TrimLeft(string(r.Headers.Peek(redirectHeader)), "/"); {
	case redirect == "" || r.Method != http.MethodPost:
		return v.call(r, "")
	case redirect == "metrics":
		return Call{Action: access.ReadMetrics, Serve: v.scrape}
	default:
		return Call{Path: "/" + redirect}
	}
}

func (v VertexAI) scrape(ctx context.Context, _ []byte) (Reply, error) {
	if v.Metrics == nil {
		return Reply{}, infer.Errorf(infer.NotFound, "metrics are off; start the server with --allow-metrics")
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "/metrics", nil)
	if err != nil {
		return Reply{}, err
	}
	page := &recorder{header: http.Header{}, status: http.StatusOK}
	if v.Metrics.ServeHTTP(page, request); page.status != http.StatusOK {
		return Reply{}, infer.Errorf(infer.Unavailable, "cannot gather the metrics: %s", page.String())
	}
	return Reply{page.header.Get("Content-Type"), page.Bytes()}, nil
}

// A recorder is an http.ResponseWriter that keeps what it is given.
type recorder struct {
	bytes.Buffer
	header http.Header
	status int
}

func (r *recorder) Header() http.Header    { return r.header }
func (r *recorder) WriteHeader(status int) { r.status = status }
