package cli

import (
	"reflect"
	"strings"
	"testing"

	"neso/internal/observe"
)

func TestMetricsConfig(t *testing.T) {
	s, warnings, err := parse(nil, `--metrics-config counter_latencies=false --metrics-config=summary_quantiles="0.5:0.05,1:0"
		--metrics-config summary_latencies=true --metrics-config histogram_latencies=true`)
	if err != nil || len(warnings) > 0 {
		t.Fatalf("error %v, warnings %v", err, warnings)
	}
	want := observe.LatencyOptions{NoCounters: true, Summaries: true, Histograms: true, Quantiles: map[float64]float64{0.5: 0.05, 1: 0}}
	if !reflect.DeepEqual(s.Latencies, want) || !s.Engine.Models.Config.Histograms {
		t.Errorf("got %+v", s.Latencies)
	}
	for setting, want := range map[string]string{
		"counter_latencies=never":   "expected true",
		"summary_quantiles=0.5":     "QUANTILE:ERROR",
		"summary_quantiles=99:0.1":  "from 0 to 1",
		"summary_quantiles=0.5:0.1": "needs summary_latencies=true",
	} {
		s, warnings, err := parse(nil, "--metrics-config="+setting)
		if err != nil || len(warnings) != 1 || !strings.Contains(warnings[0].reason, want) || s.Latencies.NoCounters {
			t.Errorf("%s: error %v, warnings %v", setting, err, warnings)
		}
	}
}

func FuzzParseQuantiles(f *testing.F) {
	f.Add("0.5:0.05, 0.99:1e-3")
	f.Add("nan:inf,")
	f.Fuzz(func(t *testing.T, list string) {
		quantiles, _ := parseQuantiles(list)
		for quantile, tolerance := range quantiles {
			if valid := min(quantile, tolerance) >= 0 && max(quantile, tolerance) <= 1; !valid {
				t.Errorf("got %v:%v", quantile, tolerance)
			}
		}
	})
}
