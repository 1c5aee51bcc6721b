package python

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"

	"neso/internal/infer"
	"neso/internal/observe"
	"neso/internal/worker"
)

// calls returns what a model's workers may ask of the server.
func (m *model) calls() worker.Methods {
	methods := worker.Methods{
		"log":           worker.Handle(m.log),
		"metric_family": worker.Handle(m.metricFamily),
		"metric":        worker.Handle(m.metric),
		"metric_update": worker.Handle(m.metricUpdate),
		"metric_value":  worker.Handle(m.metricValue),
	}
	if m.hosting != nil {
		methods["warn"], methods["report"] = worker.Handle(m.warn), worker.Handle(m.report)
	}
	if m.spec.Host != nil {
		methods["load_model"] = worker.Handle(m.loadModel)
		methods["unload_model"] = worker.Handle(m.unloadModel)
		methods["is_model_ready"] = worker.Handle(m.isModelReady)
	}
	return methods
}

type logArgs struct {
	Level, Message, File string
	Line                 int
}

var levels = map[string]slog.Level{"verbose": slog.LevelDebug, "info": slog.LevelInfo, "warning": slog.LevelWarn, "error": slog.LevelError}

// log keeps the model's text out of msg, where scripts look for the server's own words.
func (m *model) log(ctx context.Context, args logArgs) (any, error) {
	m.spec.Log.Log(ctx, levels[args.Level], "model log", "message", args.Message, "at", fmt.Sprintf("%s:%d", filepath.Base(args.File), args.Line))
	return nil, nil
}

type familyArgs struct {
	Name, Description string
	Kind              observe.Kind
}

func (m *model) metricFamily(_ context.Context, args familyArgs) (any, error) {
	return nil, m.metrics.Family(args.Name, args.Description, args.Kind)
}

type metricArgs struct {
	Family  string
	Labels  map[string]string
	Buckets []float64
}

func (m *model) metric(_ context.Context, args metricArgs) (any, error) {
	return m.metrics.Metric(args.Family, args.Labels, args.Buckets)
}

type updateArgs struct {
	Metric    int
	Operation string
	Value     float64
}

func (m *model) metricUpdate(_ context.Context, args updateArgs) (any, error) {
	err := m.metrics.Update(args.Metric, args.Operation, args.Value)
	if err != nil { // the worker does not wait to hear
		m.spec.Log.Warn("a metric was not updated", "error", err)
	}
	return nil, err
}

func (m *model) metricValue(_ context.Context, args struct{ Metric int }) (any, error) {
	return m.metrics.Value(args.Metric)
}

type loadArgs struct {
	Name, Config string
	Files        map[string][]byte
}

func (m *model) loadModel(ctx context.Context, args loadArgs) (any, error) {
	override := infer.Override{Config: args.Config}
	for key, content := range args.Files {
		path, ok := strings.CutPrefix(key, "file:")
		if !ok {
			return nil, infer.Errorf(infer.InvalidArgument, "the key %s in files should read 'file:VERSION/NAME'", infer.Quote(key))
		}
		if override.Files == nil {
			override.Files = map[string][]byte{}
		}
		override.Files[path] = content
	}
	return nil, m.spec.Host.Load(ctx, args.Name, override)
}

type unloadArgs struct {
	Name       string
	Dependents bool
}

func (m *model) unloadModel(ctx context.Context, args unloadArgs) (any, error) {
	return nil, m.spec.Host.Unload(ctx, args.Name, args.Dependents)
}

func (m *model) isModelReady(_ context.Context, args struct{ Name, Version string }) (any, error) {
	version, err := infer.ParseVersion(args.Version)
	if err != nil {
		return nil, err
	}
	ready, err := m.spec.Host.ModelReady(args.Name, version)
	if infer.CodeOf(err) == infer.NotFound {
		return false, nil // models ask this before they load one
	}
	return ready, err
}
