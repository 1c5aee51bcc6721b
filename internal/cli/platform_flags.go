package cli

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"neso/internal/api/cloud"
	"neso/internal/infer"
	"neso/internal/lifecycle"
	"neso/internal/repository"
	"neso/internal/server"
)

// The values of --platform that name none.
const (
	autoPlatform server.Protocol = "auto"
	noPlatform   server.Protocol = "none"
)

var platformNames = []string{
	string(autoPlatform), string(noPlatform), string(server.SageMaker), string(server.VertexAI), string(server.AzureML), string(server.OCI),
}

// platformSettings are the flags that resolvePlatforms folds into the server's options.
type platformSettings struct {
	name     server.Protocol
	pingMode string
	// safePorts is the first and the last, or empty.
	safePorts []int
}

// platformFlags has each flag that turns a platform on before those that depend on it.
func (s *settings) platformFlags() []flag {
	p := &s.Platforms
	sageMaker, vertex := &p.SageMakerEndpoint, &p.VertexAIEndpoint
	onSageMaker := provided(func() bool { return sageMaker.Enabled }, "--allow-sagemaker is not true")
	onVertex := provided(func() bool { return vertex.Enabled }, "--allow-vertex-ai is not true")
	onAny := provided(p.Any, "no managed platform is served; see --platform")
	kinds := []string{string(cloud.Infer), string(cloud.Generate), string(cloud.GenerateStream), string(cloud.Chat), string(cloud.Completions), string(cloud.Embeddings)}
	return []flag{
		{name: "platform", own: true, arg: "NAME", set: s.setPlatform, help: "sagemaker, vertex-ai, azure-ml, oci, none or auto", completions: platformNames},
		{name: "allow-sagemaker", set: boolean(&sageMaker.Enabled), help: "serve SageMaker's routes"},
		{name: "allow-vertex-ai", set: boolean(&vertex.Enabled), help: "serve Vertex AI's routes"},
		{name: "vertex-ai-default-model", arg: "NAME", set: onVertex(optionalModel(&p.Target.Model))},
		{name: "default-model", own: true, arg: "NAME", set: onAny(optionalModel(&p.Target.Model)), help: "the model that a platform's route calls"},
		{name: "invocation-type", own: true, arg: "TYPE", set: onAny(oneOf(&p.Target.Kind, kinds...)), help: "what it takes: infer, generate_stream, chat, ...", completions: kinds},
		{name: "sagemaker-port", arg: "PORT", set: onSageMaker(port(&sageMaker.Port)), help: "0 picks a free port (default 8080)"},
		{name: "sagemaker-safe-port-range", arg: "FIRST-LAST", set: onSageMaker(portRange(&s.platform.safePorts)), help: "the ports that other protocols may have"},
		{name: "sagemaker-multi-model", own: true, set: onSageMaker(boolean(&p.MultiModel)), help: "start with no model, and let SageMaker load them"},
		{name: "sagemaker-model-root", own: true, arg: "DIR", set: onSageMaker(absolutePath(&p.ModelRoot)), help: "where it may load from (default /opt/ml/models)"},
		{name: "sagemaker-ping-mode", own: true, arg: "MODE", set: onSageMaker(oneOf(&s.platform.pingMode, "ready", "live")), help: "what /ping reports: ready or live", completions: []string{"ready", "live"}},
		{name: "vertex-ai-port", arg: "PORT", set: onVertex(port(&vertex.Port)), help: "0 picks a free port (default 8080)"},
		{name: "vertex-ai-predict-route", own: true, arg: "PATH", set: onVertex(urlPath(&p.PredictRoute)), help: "the path of predictions (default /predict)"},
		{name: "vertex-ai-health-route", own: true, arg: "PATH", set: onVertex(urlPath(&p.HealthRoute)), help: "the path of health checks (default /health)"},
	}
}

// presetPlatforms precedes the flags. As initial values in the table, these would be warned of
// whenever their platform is off.
func (s *settings) presetPlatforms() {
	const containerPort = 8080
	s.Platforms = server.Platforms{
		SageMakerEndpoint: server.Endpoint{Port: containerPort}, VertexAIEndpoint: server.Endpoint{Port: containerPort},
		Target: cloud.Target{Kind: cloud.Infer}, ModelRoot: "/opt/ml/models", PredictRoute: "/predict", HealthRoute: "/health",
	}
}

func (s *settings) setPlatform(value string) error {
	err := oneOf(&s.platform.name, platformNames...)(value)
	if name := s.platform.name; name == server.AzureML || name == server.OCI {
		s.Platforms.OnHTTP = name
	}
	// So that check, which reads no platform's variables, takes the same flags.
	s.Platforms.SageMakerEndpoint.Enabled = s.platform.name == server.SageMaker
	s.Platforms.VertexAIEndpoint.Enabled = s.platform.name == server.VertexAI
	return err
}

// provided makes setters that only warn, whatever the value, unless on reports true.
func provided(on func() bool, reason inert) func(setter) setter {
	return func(set setter) setter {
		return func(value string) error {
			if !on() {
				return reason
			}
			return set(value)
		}
	}
}

func optionalModel(to *string) setter {
	return func(value string) error {
		if value == "" {
			return nil
		}
		*to = value
		return repository.CheckName(value)
	}
}

func portRange(to *[]int) setter {
	return func(value string) error {
		from, until, _ := strings.Cut(value, "-")
		first, firstErr := parseInt(from, 0, math.MaxUint16)
		last, lastErr := parseInt(until, first, math.MaxUint16)
		if *to = []int{first, last}; cmp.Or(firstErr, lastErr) != nil {
			return errors.New("expected two ports in order, such as 9000-9999")
		}
		return nil
	}
}

func absolutePath(to *string) setter {
	return func(value string) (err error) {
		if value == "" {
			return errors.New("expected a path")
		}
		*to, err = filepath.Abs(value)
		return err
	}
}

func urlPath(to *string) setter {
	return func(value string) error {
		if *to = value; !strings.HasPrefix(value, "/") || strings.ContainsAny(value, "?# ") {
			return errors.New("expected a path such as /predict")
		}
		return nil
	}
}

// resolvePlatforms settles what depends on more than one flag.
func (s *settings) resolvePlatforms() error {
	p, models := &s.Platforms, &s.Engine.Models
	p.SageMakerEndpoint.Host = cmp.Or(s.HTTPEndpoint.Host, s.host)
	p.VertexAIEndpoint.Host = p.SageMakerEndpoint.Host
	p.PingLive = s.platform.pingMode == "live" || s.platform.pingMode == "" && p.MultiModel
	// SageMaker has no way to name a model, so such an endpoint would fail every request.
	p.NeedsModel = s.platform.name == server.SageMaker && p.SageMakerEndpoint.Enabled && !p.MultiModel
	switch {
	case p.OnHTTP != "" && !s.HTTPEndpoint.Enabled:
		return fmt.Errorf("the platform %s calls the HTTP port; drop --allow-http=false, or give --platform=none", p.OnHTTP)
	case p.MultiModel && models.Mode != lifecycle.Explicit:
		return fmt.Errorf("a multi-model endpoint needs --model-control-mode=explicit, and the mode is %s", models.Mode)
	case p.MultiModel && p.Target.Kind.NamesModel():
		return fmt.Errorf("a multi-model endpoint names the model in its path, and a body of type %s names its own; use infer, generate or generate_stream", infer.Quote(string(p.Target.Kind)))
	}
	if p.NeedsModel && models.Mode == lifecycle.Explicit {
		switch loaded := models.StartWith; {
		case p.Target.Model == "" && len(loaded) == 0:
			models.StartWith = []string{lifecycle.AllModels}
		case p.Target.Model != "" && !slices.Contains(loaded, p.Target.Model) && !slices.Contains(loaded, lifecycle.AllModels):
			models.StartWith = append(models.StartWith, p.Target.Model)
		}
	}
	return s.checkSafePorts()
}

// checkSafePorts keeps off the ports of the other containers in a SageMaker pipeline.
func (s *settings) checkSafePorts() error {
	safe := s.platform.safePorts
	if len(safe) == 0 {
		return nil
	}
	names := []server.Protocol{server.HTTP, server.GRPC, server.Metrics, server.VertexAI}
	for i, e := range []server.Endpoint{s.HTTPEndpoint, s.GRPCEndpoint, s.MetricsEndpoint, s.Platforms.VertexAIEndpoint} {
		if e.Enabled && (e.Port < safe[0] || e.Port > safe[1]) {
			return fmt.Errorf("--%[1]s-port is %[2]d, outside SageMaker's safe range %[3]d-%[4]d; choose a port in it, or give --allow-%[1]s=false", names[i], e.Port, safe[0], safe[1])
		}
	}
	return nil
}
