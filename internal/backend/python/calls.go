package python

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"

	"neso/internal/backend/hostcalls"
	"neso/internal/worker"
)

// calls returns what a model's workers may ask of the server.
func (m *model) calls() worker.Methods {
	methods := hostcalls.Metrics(m.metrics, m.spec.Log)
	maps.Copy(methods, hostcalls.Control(m.spec.Host))
	methods["log"] = worker.Handle(m.log)
	if m.hosting != nil {
		methods["warn"], methods["report"] = worker.Handle(m.warn), worker.Handle(m.report)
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
