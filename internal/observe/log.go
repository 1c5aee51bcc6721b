package observe

import (
	"context"
	"io"
	"log/slog"
	"time"
)

// A LogFormat is a value of --log-format.
type LogFormat string

// The formats. Each writes a record as one line, whatever its values hold.
const (
	LogDefault LogFormat = "default" // key=value pairs, with the local time
	LogISO8601 LogFormat = "ISO8601" // the same, with UTC to the second
	LogJSON    LogFormat = "json"
)

// LogOptions switches each level by itself, as Triton does.
type LogOptions struct {
	Format                        LogFormat
	Verbose, Info, Warning, Error bool
}

// NewLogger returns a logger that writes to out.
func NewLogger(out io.Writer, opts LogOptions) *slog.Logger {
	var handler slog.Handler
	switch opts.Format {
	case LogJSON:
		handler = slog.NewJSONHandler(out, nil)
	case LogISO8601:
		handler = slog.NewTextHandler(out, &slog.HandlerOptions{ReplaceAttr: utcTime})
	default:
		handler = slog.NewTextHandler(out, nil)
	}
	return slog.New(levelFilter{handler, opts})
}

func utcTime(groups []string, attr slog.Attr) slog.Attr {
	if len(groups) == 0 && attr.Key == slog.TimeKey && attr.Value.Kind() == slog.KindTime {
		return slog.String(slog.TimeKey, attr.Value.Time().UTC().Format(time.RFC3339))
	}
	return attr
}

type levelFilter struct {
	slog.Handler
	opts LogOptions
}

func (f levelFilter) Enabled(_ context.Context, level slog.Level) bool {
	switch {
	case level >= slog.LevelError:
		return f.opts.Error
	case level >= slog.LevelWarn:
		return f.opts.Warning
	case level >= slog.LevelInfo:
		return f.opts.Info
	default:
		return f.opts.Verbose
	}
}

func (f levelFilter) WithAttrs(attrs []slog.Attr) slog.Handler {
	return levelFilter{f.Handler.WithAttrs(attrs), f.opts}
}

func (f levelFilter) WithGroup(name string) slog.Handler {
	return levelFilter{f.Handler.WithGroup(name), f.opts}
}
