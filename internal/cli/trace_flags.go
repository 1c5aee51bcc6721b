package cli

import (
	"cmp"
	"errors"
	"math"
	"regexp"
	"strings"

	"neso/internal/infer"
	"neso/internal/trace"
)

// traceFlags has the deprecated ones first, so that --trace-config overrides them.
func (s *settings) traceFlags() []flag {
	s.Trace = trace.DefaultConfig()
	sets := func(mode trace.Mode, key string) setter {
		return func(value string) error { return s.setTrace(mode, key, value) }
	}
	return []flag{
		{name: "trace-file", arg: "FILE", set: sets(trace.ModeTriton, "file")},
		{name: "trace-level", arg: "LEVEL", repeatable: true, set: sets("", "level")},
		{name: "trace-rate", arg: "N", set: sets("", "rate")},
		{name: "trace-count", arg: "N", set: sets("", "count")},
		{name: "trace-log-frequency", arg: "N", set: sets(trace.ModeTriton, "log-frequency")},
		{
			name: "trace-config", arg: "[MODE,]KEY=VALUE", repeatable: true, set: s.addTraceConfig, help: "a trace setting",
			completions: []string{"level=", "rate=", "count=", "mode=", "triton,file=", "triton,log-frequency=", "opentelemetry,url=", "opentelemetry,resource="},
		},
		{name: "http-header-forward-pattern", arg: "REGEX", set: headerPattern(&s.HTTP.ForwardHeaders), help: "headers to give models as parameters"},
		{name: "grpc-header-forward-pattern", arg: "REGEX", set: headerPattern(&s.GRPC.ForwardHeaders), help: "metadata to give models as parameters"},
	}
}

// headerPattern matches any part of a name, in any case, unless the pattern says otherwise.
func headerPattern(to **regexp.Regexp) setter {
	return func(value string) (err error) {
		if value == "" {
			return nil
		}
		if *to, err = regexp.Compile("(?i)" + value); err != nil {
			return inert("no header is forwarded: " + infer.Printable(err.Error())) // Triton too starts with such a pattern
		}
		return nil
	}
}

// addTraceConfig reads [MODE,]KEY=VALUE.
func (s *settings) addTraceConfig(value string) error {
	name, setting, ok := strings.Cut(value, "=")
	modeName, key, scoped := strings.Cut(name, ",")
	var mode trace.Mode
	if !scoped {
		key = name
	} else if traceMode(&mode)(modeName) != nil {
		ok = false
	}
	if !ok || key == "" {
		return inert("expected KEY=VALUE, triton,KEY=VALUE or opentelemetry,KEY=VALUE")
	}
	return s.setTrace(mode, key, setting)
}

func traceMode(to *trace.Mode) setter {
	return oneOf(to, string(trace.ModeTriton), string(trace.ModeOpenTelemetry))
}

// setTrace takes an empty mode for the settings that both share. It only warns of a mistake,
// and leaves the value out, as a URL may hold a password.
func (s *settings) setTrace(mode trace.Mode, key, value string) error {
	c := &s.Trace
	set := map[trace.Mode]map[string]setter{
		"": {
			"mode": traceMode(&c.Mode), "level": traceLevel(&c.Settings.Level),
			"rate": traceNumber(&c.Settings.Rate, 0, math.MaxInt32), "count": traceNumber(&c.Settings.Count, trace.Unlimited, math.MaxInt32),
		},
		trace.ModeTriton: {"file": text(&c.File), "log-frequency": traceNumber(&c.Settings.LogFrequency, 0, math.MaxInt32)},
		trace.ModeOpenTelemetry: {
			"url": s.setTraceURL, "resource": s.addTraceResource,
			"bsp_max_queue_size":        traceNumber(&c.Export.QueueSize, 1, mostQueuedSpans),
			"bsp_max_export_batch_size": traceNumber(&c.Export.BatchSize, 1, mostQueuedSpans),
			"bsp_schedule_delay":        traceNumber(&c.Export.DelayMillis, 1, math.MaxInt32),
		},
	}[mode][key]
	if set == nil {
		return inert("there is no trace setting " + infer.Quote(strings.TrimPrefix(string(mode)+","+key, ",")))
	}
	if mode != "" {
		s.traceModesUsed = append(s.traceModesUsed, mode)
	}
	if err := set(value); err != nil {
		return inert(key + ": " + err.Error())
	}
	return nil
}

// mostQueuedSpans bounds a queue whose slots are all made at the start.
const mostQueuedSpans = 1 << 24

// traceNumber leaves the setting as it was after a mistake.
func traceNumber(to *int, least, most int) setter {
	return func(value string) error {
		n, err := parseInt(value, least, most)
		if err == nil {
			*to = n
		}
		return err
	}
}

// traceLevel adds to the level, and takes the names that Triton has had.
func traceLevel(to *trace.Level) setter {
	return func(value string) error {
		switch strings.ToLower(value) {
		case "off", "false":
			*to = trace.Off
		case "timestamps", "true", "min", "max":
			*to |= trace.Timestamps
		case "tensors":
			*to |= trace.Tensors
		default:
			return errors.New("expected the level OFF, TIMESTAMPS or TENSORS")
		}
		return nil
	}
}

func (s *settings) setTraceURL(value string) error {
	address, err := trace.ParseURL(value)
	if err != nil {
		return err
	}
	if s.Trace.Export.URL = address; address.RawQuery != "" {
		return inert("the query of the collector's URL is not sent; put keys in OTEL_EXPORTER_OTLP_HEADERS")
	}
	return nil
}

func (s *settings) addTraceResource(value string) error {
	if key, _, ok := strings.Cut(value, "="); !ok || key == "" {
		return inert("expected resource=KEY=VALUE")
	}
	s.Trace.Export.Resource = append(s.Trace.Export.Resource, value)
	return nil
}

// resolveTrace warns of settings that would give no traces.
func (s *settings) resolveTrace() (warnings []warning) {
	c := &s.Trace
	c.Export.Service = cmp.Or(map[string]string{"triton": "triton-inference-server"}[s.Engine.ServerName], s.Engine.ServerName)
	for _, mode := range s.traceModesUsed {
		if mode != c.Mode {
			warnings = append(warnings, warning{"--trace-config", "the settings for " + string(mode) + " need --trace-config mode=" + string(mode)})
			break
		}
	}
	if err := c.Check(c.Settings); err != nil {
		warnings = append(warnings, warning{"--trace-config", err.Error()})
		if c.Mode == trace.ModeOpenTelemetry {
			c.Settings.Level &^= trace.Tensors
		} else {
			c.Settings.Level = trace.Off
		}
	}
	return warnings
}
