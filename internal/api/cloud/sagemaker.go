package cloud

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"strings"

	"neso/internal/access"
)

// SageMaker is the contract of an endpoint, of one model or many, and of a batch transform.
type SageMaker struct {
	Target
	// PingLive answers /ping whatever the state of the models.
	PingLive bool
	// Threads and MaxInputSize are the server's, which a batch transform is fitted to.
	Threads      int
	MaxInputSize int64

	Models Attacher
	// Root holds every folder that a call may load.
	Root string
	Log  *slog.Logger
}

// BinaryType implements Platform.
func (*SageMaker) BinaryType() (string, bool) {
	return "application/vnd.sagemaker-triton.binary+json", true
}

// Route implements Platform.
func (s *SageMaker) Route(r Request) Call {
	switch {
	case r.Path == "/invocations":
		return s.call(r, "")
	case r.Path == "/models" || strings.HasPrefix(r.Path, "/models/"):
		return s.routeModels(r)
	case r.Path == "/ping" && !r.reads() && r.Method != http.MethodPost:
		return wrongMethod(r, "GET, HEAD, POST")
	case r.Path == "/ping" && s.PingLive:
		return Call{Path: livePath}
	case r.Path == "/ping":
		return Call{Path: readyPath}
	case r.Path != "/execution-parameters":
		return noRoute(r, "/ping, /invocations, /models and /execution-parameters")
	case r.reads():
		return Call{Action: access.ReadMetadata, Serve: s.executionParameters}
	default:
		return wrongMethod(r, "GET, HEAD")
	}
}

// executionParameters asks for one record at a time, as several requests joined are no request.
func (s *SageMaker) executionParameters(context.Context, []byte) (Reply, error) {
	// A job's requests may come to 100 MB together.
	const payloadMB, mostAtOnce = 6, 16
	return jsonReply(map[string]any{
		"BatchStrategy":           "SINGLE_RECORD",
		"MaxConcurrentTransforms": min(s.Threads, mostAtOnce),
		"MaxPayloadInMB":          max(1, min(s.MaxInputSize>>20, payloadMB)),
	})
}

func jsonReply(value any) (Reply, error) {
	body, err := json.Marshal(value)
	return Reply{Body: body}, err
}
