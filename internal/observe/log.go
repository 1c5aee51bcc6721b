package observe

import (
	"context"
	"io"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"neso/internal/infer"
)

// A LogFormat is a value of --log-format.
type LogFormat string

// The formats. Each writes a record as one line, whatever its values hold.
const (
	LogDefault LogFormat = "default" // key=value pairs, with the local time
	LogISO8601 LogFormat = "ISO8601" // the same, with UTC to the second
	LogJSON    LogFormat = "json"
)

var logFormats = [...]LogFormat{LogDefault, LogISO8601, LogJSON}

// LogOptions switches each level by itself, as Triton does.
type LogOptions struct {
	Format LogFormat
	// Verbose logs debugging detail if it is above zero.
	Verbose              int
	Info, Warning, Error bool
}

// A LogControl changes the levels and format of a logger, and of all that are derived from it.
type LogControl struct {
	Logger   *slog.Logger
	file     string
	handlers [len(logFormats)]slog.Handler

	updating sync.Mutex
	opts     atomic.Pointer[LogOptions]
}

// NewLogger returns a logger that writes to out.
func NewLogger(out io.Writer, opts LogOptions) *slog.Logger {
	return NewLogControl(out, "", opts).Logger
}

// NewLogControl makes a logger that writes to out, which is the file of that name, if there is one.
func NewLogControl(out io.Writer, file string, opts LogOptions) *LogControl {
	c := &LogControl{file: file, handlers: [...]slog.Handler{
		slog.NewTextHandler(out, nil),
		slog.NewTextHandler(out, &slog.HandlerOptions{ReplaceAttr: utcTime}),
		slog.NewJSONHandler(out, nil),
	}}
	c.opts.Store(&opts)
	c.Logger = slog.New(liveHandler{c, func(plain slog.Handler) slog.Handler { return plain }})
	return c
}

// Describe returns the settings by Triton's keys. Each is a bool, an int64 or a string.
func (c *LogControl) Describe() map[string]any {
	opts := c.opts.Load()
	return map[string]any{
		"log_file": c.file, "log_info": opts.Info, "log_warning": opts.Warning, "log_error": opts.Error,
		"log_verbose_level": int64(opts.Verbose), "log_format": string(logFormats[opts.format()]),
	}
}

// Update takes keys and values as Describe gives them, and passes over nil ones. After
// an error nothing has changed.
func (c *LogControl) Update(change map[string]any) error {
	if change["log_file"] != nil {
		return infer.Errorf(infer.Unsupported, "log file location can not be updated through network protocol; restart with --log-file FILE")
	}
	c.updating.Lock()
	defer c.updating.Unlock()
	opts := *c.opts.Load()
	for _, key := range slices.Sorted(maps.Keys(change)) {
		if change[key] == nil {
			continue
		}
		if expected, ok := opts.set(key, change[key]); !ok {
			return infer.Invalidf("invalid log setting %s: expected %s", infer.Quote(key), expected)
		}
	}
	c.opts.Store(&opts)
	return nil
}

func (o *LogOptions) set(key string, value any) (expected string, ok bool) {
	switch key {
	case "log_info":
		o.Info, ok = value.(bool)
	case "log_warning":
		o.Warning, ok = value.(bool)
	case "log_error":
		o.Error, ok = value.(bool)
	case "log_verbose_level":
		level, ok := value.(int64)
		o.Verbose = int(level)
		return "a whole number from 0", ok && level >= 0 && level <= math.MaxInt32
	case "log_format":
		name, _ := value.(string)
		o.Format = LogFormat(name)
		return "default, ISO8601 or json", slices.Contains(logFormats[:], o.Format)
	default:
		return "one of log_info, log_warning, log_error, log_verbose_level and log_format", false
	}
	return "true or false", ok
}

// format is an index into logFormats.
func (o *LogOptions) format() int { return max(0, slices.Index(logFormats[:], o.Format)) }

func utcTime(groups []string, attr slog.Attr) slog.Attr {
	if len(groups) == 0 && attr.Key == slog.TimeKey && attr.Value.Kind() == slog.KindTime {
		return slog.String(slog.TimeKey, attr.Value.Time().UTC().Format(time.RFC3339))
	}
	return attr
}

// A liveHandler follows its control. Each model keeps a few and seldom logs, so it adds
// its attributes to the handler of the present format only when there is a record.
type liveHandler struct {
	control *LogControl
	derive  func(slog.Handler) slog.Handler
}

func (h liveHandler) Enabled(_ context.Context, level slog.Level) bool {
	switch opts := h.control.opts.Load(); {
	case level >= slog.LevelError:
		return opts.Error
	case level >= slog.LevelWarn:
		return opts.Warning
	case level >= slog.LevelInfo:
		return opts.Info
	default:
		return opts.Verbose > 0
	}
}

func (h liveHandler) Handle(ctx context.Context, r slog.Record) error {
	return h.derive(h.control.handlers[h.control.opts.Load().format()]).Handle(ctx, r)
}

func (h liveHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return liveHandler{h.control, func(plain slog.Handler) slog.Handler { return h.derive(plain).WithAttrs(attrs) }}
}

func (h liveHandler) WithGroup(name string) slog.Handler {
	return liveHandler{h.control, func(plain slog.Handler) slog.Handler { return h.derive(plain).WithGroup(name) }}
}
