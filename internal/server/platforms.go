package server

import (
	"errors"
	"fmt"
	"strings"

	"neso/internal/api"
	"neso/internal/api/cloud"
	"neso/internal/api/httpapi"
	"neso/internal/infer"
)

// The platforms that have a port of their own. Each is HTTP, with that protocol's settings.
const (
	SageMaker Protocol = "sagemaker"
	VertexAI  Protocol = "vertex-ai"
)

// The platforms that add routes to the HTTP port.
const (
	AzureML Protocol = "azure-ml"
	OCI     Protocol = "oci"
)

// Platforms are the managed platforms' settings. The zero value serves none.
type Platforms struct {
	SageMakerEndpoint, VertexAIEndpoint Endpoint
	// OnHTTP is AzureML, OCI or empty.
	OnHTTP Protocol

	// Target has no model if the server is to find the default itself.
	Target cloud.Target
	// NeedsModel makes it fatal to find none.
	NeedsModel bool

	// MultiModel says that SageMaker loads the models, from below ModelRoot, so that no
	// repository is needed. Target's model is then the one that answers in each archive.
	MultiModel bool
	ModelRoot  string
	PingLive   bool

	PredictRoute, HealthRoute string
}

// Any reports whether a platform is served.
func (p *Platforms) Any() bool {
	return p.SageMakerEndpoint.Enabled || p.VertexAIEndpoint.Enabled || p.OnHTTP != ""
}

// chooseDefaultModel follows the first loads.
func (s *server) chooseDefaultModel() error {
	p := &s.Platforms
	if !p.Any() || p.MultiModel || p.Target.Kind.NamesModel() {
		return nil
	}
	if p.Target.Model != "" {
		if _, err := s.engine.ModelReady(p.Target.Model, infer.Latest); err != nil {
			return fmt.Errorf("the default model %s is in no repository; correct its name, or add it to %s",
				infer.Quote(p.Target.Model), strings.Join(s.Engine.Models.Repositories, " or "))
		}
		return nil
	}
	candidates := s.engine.Outermost()
	if len(candidates) == 1 {
		p.Target.Model = candidates[0]
		s.Log.Info("chose the default model", "model", p.Target.Model)
		return nil
	}
	problem := "no model is loaded, so there is no default model; add one, such as ranker/1/model.onnx"
	if len(candidates) > 1 {
		for i, name := range candidates {
			candidates[i] = infer.Quote(name)
		}
		const shown = 10
		problem = fmt.Sprintf("%d models could be the default, such as %s; name one with --default-model or NESO_DEFAULT_MODEL",
			len(candidates), strings.Join(candidates[:min(shown, len(candidates))], ", "))
	}
	if p.NeedsModel {
		return errors.New(problem)
	}
	s.Log.Warn("the platform's route for inference refuses requests that name no model", "reason", problem)
	return nil
}

func (s *server) newHTTPService(models api.Server, protocol Protocol) service {
	options, p := s.HTTP, &s.Platforms
	if protocol == HTTP {
		protocol, options.Console = p.OnHTTP, s.newConsole()
	}
	switch protocol {
	case SageMaker:
		options.Platform = &cloud.SageMaker{
			Target: p.Target, PingLive: p.PingLive, Threads: s.Threads, MaxInputSize: s.HTTP.MaxInputSize,
			Models: s.engine, Root: p.ModelRoot, Log: s.Log,
		}
	case VertexAI:
		vertex := cloud.VertexAI{Target: p.Target, PredictRoute: p.PredictRoute, HealthRoute: p.HealthRoute}
		if s.MetricsEndpoint.Enabled {
			vertex.Metrics = s.metrics.Handler(s.Metrics)
		}
		options.Platform = vertex
	case AzureML:
		options.Platform = cloud.AzureML{Target: p.Target}
	case OCI:
		options.Platform = cloud.OCI{Target: p.Target}
	default:
	}
	return httpapi.New(models, options)
}
