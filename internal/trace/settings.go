package trace

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"neso/internal/infer"
)

// A Level is a set of things to record.
type Level uint8

// The levels.
const (
	Off        Level = 0
	Timestamps Level = 1
	Tensors    Level = 2
)

// Unlimited is the Count that never runs out.
const Unlimited = -1

// Settings may differ by model, and change while the server runs.
type Settings struct {
	Level Level
	// Rate traces one request in so many. Zero leaves only those that continue a trace.
	Rate int
	// Count is how many more traces to take.
	Count int
	// LogFrequency is how many traces go in each numbered file. Zero means one file for all.
	LogFrequency int
}

// The keys of Triton's trace extension.
const (
	LevelKey     = "trace_level"
	rateKey      = "trace_rate"
	countKey     = "trace_count"
	frequencyKey = "log_frequency"
	fileKey      = "trace_file"
	modeKey      = "trace_mode"
)

// scopes is replaced whole, so that requests read it without a lock.
type scopes struct {
	global *sampler
	models map[string]*sampler
}

func (s *scopes) of(model string) *sampler {
	if own := s.models[model]; own != nil {
		return own
	}
	return s.global
}

func (t *Tracer) publish(s *scopes) {
	on := s.global.settings.Level != Off
	for _, own := range s.models {
		on = on || own.settings.Level != Off
	}
	t.scopes.Store(s)
	t.on.Store(on && (t.spans != nil || t.config.File != ""))
}

// Check says why settings that ask for traces would give none.
func (c *Config) Check(s Settings) error {
	switch {
	case s.Level == Off:
	case c.Mode == ModeOpenTelemetry && s.Level&Tensors != 0:
		return errors.New("the level TENSORS needs the mode triton, as spans hold no tensors; use TIMESTAMPS")
	case c.Mode == ModeOpenTelemetry:
	case c.File == "":
		return errors.New("trace file name is not given; start the server with --trace-config triton,file=FILE")
	case s.Rate == 0:
		return errors.New("sample rate must be non-zero; a rate of 1 traces every request")
	}
	return nil
}

// Describe returns a model's settings, or the global ones if model is empty, by Triton's keys.
func (t *Tracer) Describe(model string) map[string][]string {
	s := t.scopes.Load().of(model).current()
	described := s.values()
	described[modeKey] = []string{string(t.config.Mode)}
	if t.spans == nil {
		described[fileKey] = []string{t.config.File}
		return described
	}
	delete(described, frequencyKey)
	for key, value := range t.spans.described {
		described[key] = []string{value}
	}
	return described
}

func (s *Settings) values() map[string][]string {
	return map[string][]string{
		LevelKey: s.Level.names(), rateKey: {strconv.Itoa(s.Rate)}, countKey: {strconv.Itoa(s.Count)}, frequencyKey: {strconv.Itoa(s.LogFrequency)},
	}
}

func (l Level) names() []string {
	switch l {
	case Off:
		return []string{"OFF"}
	case Timestamps:
		return []string{"TIMESTAMPS"}
	case Tensors:
		return []string{"TENSORS"}
	default:
		return []string{"TIMESTAMPS", "TENSORS"}
	}
}

// Update changes a model's settings, or the global ones if model is empty. A key with no
// values is cleared: a model's then follows the global one, and that the command line.
// After an error nothing has changed.
func (t *Tracer) Update(model string, change map[string][]string) error {
	if _, ok := change[fileKey]; ok {
		return infer.Errorf(infer.Unsupported, "trace file location can not be updated through network protocol; restart with --trace-config triton,file=FILE")
	}
	if len(change) == 0 {
		return nil
	}
	t.updating.Lock()
	defer t.updating.Unlock()
	old := t.scopes.Load()
	next, err := t.changed(old, model, change)
	if err != nil {
		return infer.Invalidf("invalid trace setting: %w", err)
	}
	t.publish(next)
	if old.global != next.global {
		old.global.retire()
	}
	for name, s := range old.models {
		if next.models[name] != s {
			s.retire()
		}
	}
	return nil
}

func (t *Tracer) changed(old *scopes, model string, change map[string][]string) (next *scopes, err error) {
	next = &scopes{global: old.global, models: map[string]*sampler{}}
	maps.Copy(next.models, old.models)
	if model != "" {
		if next.models[model], err = t.derive(old.models[model], old.global.current(), change); err != nil {
			return nil, err
		}
		if len(next.models[model].given) == 0 {
			delete(next.models, model)
		}
		return next, nil
	}
	if next.global, err = t.derive(old.global, t.config.Settings, change); err != nil {
		return nil, err
	}
	for name, own := range old.models {
		if next.models[name], err = t.derive(own, next.global.settings, nil); err != nil {
			return nil, fmt.Errorf("for model %s, which has settings of its own: %w", infer.Quote(name), err)
		}
	}
	return next, nil
}

// derive lays what was given to a scope, which may be nil, and then a change over inherited settings.
func (t *Tracer) derive(scope *sampler, settings Settings, change map[string][]string) (*sampler, error) {
	all := map[string][]string{}
	if scope != nil {
		s := scope.current()
		all = s.values()
		maps.DeleteFunc(all, func(key string, _ []string) bool { return !scope.given[key] })
	}
	maps.Copy(all, change)

	given := map[string]bool{}
	for _, key := range slices.Sorted(maps.Keys(all)) {
		var err error
		switch values := all[key]; {
		case key == modeKey:
			if len(values) > 0 && !slices.Equal(values, []string{string(t.config.Mode)}) {
				err = errors.New("the mode is fixed; restart with --trace-config mode=MODE")
			}
		case key != LevelKey && key != rateKey && key != countKey && key != frequencyKey:
			err = errors.New("expected one of trace_level, trace_rate, trace_count and log_frequency")
		case key == frequencyKey && t.spans != nil && len(values) > 0 && values[0] != "0":
			err = errors.New("it needs the mode triton, as spans go to no file")
		case len(values) > 0:
			given[key], err = true, settings.set(key, values)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", infer.Quote(key), err)
		}
	}
	return t.newSampler(settings, given), t.config.Check(settings)
}

func (s *Settings) set(key string, values []string) (err error) {
	switch key {
	case LevelKey:
		s.Level, err = parseLevels(values)
	case rateKey:
		s.Rate, err = parseNumber(values, 0)
	case countKey:
		s.Count, err = parseNumber(values, Unlimited)
	default:
		s.LogFrequency, err = parseNumber(values, 0)
	}
	return err
}

func parseLevels(names []string) (level Level, _ error) {
	for _, name := range names {
		switch {
		case name == "TIMESTAMPS":
			level |= Timestamps
		case name == "TENSORS":
			level |= Tensors
		case name != "OFF" || len(names) > 1:
			return Off, fmt.Errorf("expected TIMESTAMPS, TENSORS or both, or else OFF alone, got %s", infer.Quote(name))
		}
	}
	return level, nil
}

func parseNumber(values []string, least int) (int, error) {
	n, err := strconv.Atoi(values[0])
	if len(values) > 1 || err != nil || n < least || n > math.MaxInt32 {
		return 0, fmt.Errorf("expected one whole number from %d to %d, got %s", least, math.MaxInt32, infer.Quote(values[len(values)-1]))
	}
	return n, nil
}
