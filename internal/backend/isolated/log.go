package isolated

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"neso/internal/backend"
	"neso/internal/worker"
)

// A logRecord is a worker's, on its way to the server's log.
type logRecord struct {
	Level   slog.Level
	Message string
	// Attrs alternate between keys and values.
	Attrs []any
}

func (r *logRecord) writeTo(ctx context.Context, log *slog.Logger) {
	log.Log(ctx, r.Level, r.Message, r.Attrs...)
}

// repeatAfter is how long a version goes without being given the same warning.
const repeatAfter = time.Hour

// warnings remembers those that were given lately. The zero value is ready for use.
type warnings struct{ given sync.Map }

// once returns spec's log without the repeats.
func (w *warnings) once(spec backend.Spec) *slog.Logger {
	return slog.New(&unrepeated{spec.Log.Handler(), w, spec.VersionDir})
}

type unrepeated struct {
	slog.Handler
	warnings *warnings
	scope    string
}

func (u *unrepeated) Handle(ctx context.Context, r slog.Record) error {
	if r.Level == slog.LevelWarn {
		key := fmt.Sprint(u.scope, r.Message, slices.Collect(r.Attrs))
		if _, again := u.warnings.given.LoadOrStore(key, true); again {
			return nil
		}
		time.AfterFunc(repeatAfter, func() { u.warnings.given.Delete(key) })
	}
	return u.Handler.Handle(ctx, r)
}

// A forwarder is a slog.Handler that sends records to the server, with values as text.
type forwarder struct {
	link   *worker.Link
	level  slog.Leveler
	attrs  []any
	prefix string // the open groups
}

func (f *forwarder) Enabled(_ context.Context, level slog.Level) bool {
	return level >= f.level.Level()
}

func (f *forwarder) Handle(_ context.Context, r slog.Record) error {
	return f.link.Notify(logMethod, logRecord{r.Level, r.Message, f.with(slices.Collect(r.Attrs))})
}

func (f *forwarder) with(attrs []slog.Attr) []any {
	all := slices.Clip(f.attrs)
	for _, attr := range attrs {
		all = append(all, f.prefix+attr.Key, attr.Value.Resolve().String())
	}
	return all
}

func (f *forwarder) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &forwarder{f.link, f.level, f.with(attrs), f.prefix}
}

func (f *forwarder) WithGroup(name string) slog.Handler {
	return &forwarder{f.link, f.level, f.attrs, f.prefix + name + "."}
}
