package cli

import (
	"fmt"
	"strings"
	"testing"

	"neso/internal/trace"
)

func TestTraceFlags(t *testing.T) {
	for line, want := range map[string]trace.Settings{
		"": {Rate: 1000, Count: -1},
		"--trace-config=rate=2 --trace-rate=3 --trace-count=4 --trace-log-frequency=5":            {Rate: 2, Count: 4, LogFrequency: 5},
		"--trace-config=triton,file=f --trace-config=level=TENSORS --trace-level=min":             {Level: trace.Tensors | trace.Timestamps, Rate: 1000, Count: -1},
		"--trace-config=mode=OpenTelemetry --trace-config=level=timestamps --trace-config=rate=0": {Level: trace.Timestamps, Count: -1},
	} {
		if s, warnings, err := parse(nil, line); err != nil || len(warnings) > 0 || s.Trace.Settings != want {
			t.Errorf("%s: got %+v, error %v, warnings %v", line, s.Trace, err, warnings)
		}
	}
}

func TestTraceSettingsThatDoNothingAreNamed(t *testing.T) {
	for line, want := range map[string]string{
		"--trace-config=levle=OFF":                                   "no trace setting 'levle'",
		"--trace-level=TIMESTAMPS":                                   "triton,file=FILE",
		"--trace-level=TIMESTAMPS --trace-file=f --trace-rate=0":     "must be non-zero",
		"--trace-config=opentelemetry,url=127.0.0.1:1":               "need --trace-config mode=opentelemetry",
		"--trace-config=mode=opentelemetry --trace-level=TENSORS":    "spans hold no tensors",
		"--trace-config=opentelemetry,url=ftp://me:secret@127.0.0.1": "expected a URL",
		"--trace-config=zipkin,url=x":                                "expected KEY=VALUE",
		"--trace-config=rate=often":                                  "whole number",
	} {
		_, warnings, err := parse(nil, line)
		if got := fmt.Sprint(warnings); err != nil || !strings.Contains(got, want) || strings.Contains(got, "secret") {
			t.Errorf("%s: error %v, warnings %v, want %q", line, err, warnings, want)
		}
	}
}

func FuzzTraceConfig(f *testing.F) {
	for _, seed := range []string{"rate=-5", "triton,log-frequency=2", "opentelemetry,url=[::1]:1", "opentelemetry,resource=a=b", ",="} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		var s settings
		s.Trace = trace.DefaultConfig()
		_ = s.addTraceConfig(value)
		c := s.Trace
		if c.Settings.Rate < 0 || c.Settings.Count < -1 || c.Settings.LogFrequency < 0 || c.Export.URL != nil && c.Export.URL.Hostname() == "" {
			t.Errorf("%q gave %+v", value, c)
		}
	})
}
