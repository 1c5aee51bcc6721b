package api

import (
	"neso/internal/infer"
	"neso/internal/observe"
	"neso/internal/trace"
)

// Settings are what operators may change while the server runs. A part that is nil is refused.
type Settings struct {
	Tracer  *trace.Tracer
	Logging *observe.LogControl
}

// Trace applies a change, which may be empty, to a model's trace settings or, if model is
// empty, to the global ones. It returns them as they then are.
func (s Settings) Trace(server Server, model string, change map[string][]string) (map[string][]string, error) {
	if s.Tracer == nil {
		return nil, infer.Errorf(infer.Unsupported, "this server has no tracer, so tracing cannot be set")
	}
	if model != "" {
		if ready, _ := server.ModelReady(model, infer.Latest); !ready {
			// The words and the status are Triton's.
			return nil, infer.Invalidf("Request for unknown model : %s; only a ready model has trace settings", infer.Printable(model))
		}
	}
	if err := s.Tracer.Update(model, change); err != nil {
		return nil, err
	}
	return s.Tracer.Describe(model), nil
}

// Log does the same for the log settings.
func (s Settings) Log(change map[string]any) (map[string]any, error) {
	if s.Logging == nil {
		return nil, infer.Errorf(infer.Unsupported, "this server's log settings are fixed; use its --log flags")
	}
	if err := s.Logging.Update(change); err != nil {
		return nil, err
	}
	return s.Logging.Describe(), nil
}
