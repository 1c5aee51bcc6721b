// Package trace samples requests and records their way through the server, in
// Triton's trace files or as OpenTelemetry spans.
package trace

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// A Mode says where traces go. It is fixed for the server's life.
type Mode string

// The modes, as Triton spells them.
const (
	ModeTriton        Mode = "triton"
	ModeOpenTelemetry Mode = "opentelemetry"
)

// Config is what the command line asks for.
type Config struct {
	Mode     Mode
	Settings Settings
	// File is the trace file of ModeTriton.
	File   string
	Export Export
}

// DefaultConfig returns Triton's defaults, under which nothing is traced.
func DefaultConfig() Config {
	return Config{Mode: ModeTriton, Settings: Settings{Rate: 1000, Count: Unlimited}}
}

// A Tracer decides which requests are traced, and owns where their traces go.
type Tracer struct {
	config Config
	// One of these is set, by the mode.
	files *fileWriter
	spans *exporter

	on     atomic.Bool
	scopes atomic.Pointer[scopes]
	lastID atomic.Uint64 // of steps
	// lastBatch counts the batches that had a traced request.
	lastBatch atomic.Uint64

	updating sync.Mutex
}

// New opens nothing, and reaches no collector, until there is a trace. Close must follow.
func New(config Config, log *slog.Logger) (*Tracer, error) {
	t := &Tracer{config: config}
	if config.Mode == ModeOpenTelemetry {
		var err error
		if t.spans, err = newExporter(config.Export, log); err != nil {
			return nil, err
		}
	} else {
		t.files = newFileWriter(config.File, log)
	}
	t.publish(&scopes{global: t.newSampler(config.Settings, nil)})
	return t, nil
}

// On reports whether any request may be traced. A nil Tracer is never on.
func (t *Tracer) On() bool { return t != nil && t.on.Load() }

// Now is the time for an Arrival. It reads no clock while the tracer is off.
func (t *Tracer) Now() (now time.Time) {
	if t.On() {
		now = time.Now()
	}
	return now
}

// Close sends on the traces that have ended, and gives up when ctx does.
func (t *Tracer) Close(ctx context.Context) error {
	t.on.Store(false)
	if t.spans != nil {
		return t.spans.close(ctx)
	}
	return t.files.close(ctx)
}

// A sampler applies one scope's settings, until they change.
type sampler struct {
	settings Settings
	// given are the keys that were set for this scope, and not inherited.
	given map[string]bool
	files *fileWriter
	seen  atomic.Uint64

	mu      sync.Mutex // also orders what files is told
	left    int        // of the count
	open    int        // traces that have begun and not ended
	retired bool
}

func (t *Tracer) newSampler(settings Settings, given map[string]bool) *sampler {
	return &sampler{settings: settings, given: given, files: t.files, left: settings.Count}
}

// sample reports whether to trace the next request, in which case finish must follow.
// One that continues its caller's trace is always taken, and is not counted.
func (s *sampler) sample(continues bool) bool {
	rate := uint64(s.settings.Rate)
	if s.settings.Level == Off || !continues && (rate == 0 || s.seen.Add(1)%rate != 0) {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case continues || s.left == Unlimited:
	case s.left == 0:
		return false
	default:
		s.left--
	}
	s.open++
	return true
}

func (s *sampler) finish(c *Call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open--
	if s.files != nil {
		s.files.add(fileJob{sampler: s, call: c, spent: s.open == 0 && s.left == 0, last: s.open == 0 && s.retired})
	}
}

// retire has the traces that s has gathered written, once the open ones have ended.
func (s *sampler) retire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.retired = true; s.files != nil && s.open == 0 {
		s.files.add(fileJob{sampler: s, last: true})
	}
}

// current returns the settings, with what is left of the count.
func (s *sampler) current() Settings {
	s.mu.Lock()
	defer s.mu.Unlock()
	settings := s.settings
	settings.Count = s.left
	return settings
}
