package config

import (
	"strings"
	"testing"
)

func TestFieldsThatNeedAFlag(t *testing.T) {
	const limited = "instance_group { rate_limiter { priority: 2 } }"
	control := func(family, buckets string) string {
		return "model_metrics { metric_control { metric_identifier { family: '" + family + "' } histogram_options { buckets: [" + buckets + "] } } }"
	}
	const family = "nv_inference_first_response_histogram_ms"
	on := Options{RateLimiter: true, Histograms: true}
	for _, c := range []struct {
		text string
		opts Options
		want string
	}{
		{limited + control(family, "1, 2"), on, ""},
		{limited, Options{}, "c:1: instance_group.rate_limiter has no effect without --rate-limit"},
		{control(family, "1"), Options{}, "no effect without --metrics-config histogram_latencies=true"},
		{control("other", "1"), on, "no effect on the family 'other'"},
		{control(family, "2, 2"), on, "each above the one before"},
		{control(family, "nan"), on, "each above the one before"},
		{control(family, ""), on, "needs buckets"},
	} {
		d, err := parse(c.text)
		if err != nil {
			t.Fatal(err)
		}
		done := completion{source: &d.source, cfg: d.cfg}
		done.warnOfSwitchedFields(c.opts)
		if got := strings.Join(done.warnings, "\n"); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s: got %q, want %q", c.text, got, c.want)
		}
	}
}
