package server

import (
	"context"
	"time"

	"neso/internal/api"
	"neso/internal/trace"
)

// flushTimeout is how long a collector or a disk may hold up the exit.
const flushTimeout = 5 * time.Second

// startTracing gives both protocols the settings that can change. flush must follow the drain.
func (o *Options) startTracing(ctx context.Context) (flush func(), _ error) {
	tracer, err := trace.New(o.Trace, o.Log)
	if err != nil {
		return nil, err
	}
	settings := api.Settings{Tracer: tracer, Logging: o.Logging}
	o.HTTP.Settings, o.GRPC.Settings = settings, settings
	return func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
		defer cancel()
		if err := tracer.Close(ctx); err != nil {
			o.Log.Warn("the last traces were not sent in time", "error", err)
		}
	}, nil
}
