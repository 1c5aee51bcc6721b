package cli

import (
	"math"
	"reflect"
	"strings"
	"testing"

	"neso/internal/sched/limiter"
)

func TestRateLimitFlags(t *testing.T) {
	s, warnings, err := parse(nil, "--rate-limit-resource a:4 --rate-limit-r=b:2:1 --rate-limit-resource=c:-1 --rate-limit EXECUTION_COUNT")
	if err != nil || len(warnings) > 0 {
		t.Fatalf("error %v, warnings %v", err, warnings)
	}
	want := []limiter.Supply{{Name: "a", Count: 4, Device: -1}, {Name: "b", Count: 2, Device: 1}, {Name: "c", Count: math.MaxInt, Device: -1}}
	if models := s.Engine.Models; !reflect.DeepEqual(s.limiter.supplies, want) || models.Limiter == nil || !models.Config.RateLimiter {
		t.Errorf("got %v, and limiter %v", s.limiter.supplies, models.Limiter)
	}
	if s, _, _ := parse(nil, ""); s.Engine.Models.Limiter != nil {
		t.Error("it is on by default")
	}
	for _, value := range []string{"a", "a:", "a:x", "a:1:", "a:1:2:3", "a:1:-2"} {
		s, warnings, err := parse(nil, "--rate-limit=execution_count --rate-limit-resource="+value)
		if err != nil || len(warnings) != 1 || !strings.Contains(warnings[0].reason, "NAME:COUNT") || len(s.limiter.supplies) > 0 {
			t.Errorf("%s: error %v, warnings %v", value, err, warnings)
		}
	}
}

func FuzzParseSupply(f *testing.F) {
	f.Add("memory:4:1")
	f.Add(":-1")
	f.Fuzz(func(t *testing.T, value string) {
		if supply, ok := parseSupply(value); ok && (supply.Count < 0 || supply.Device < limiter.AnyDevice || !strings.HasPrefix(value, supply.Name+":")) {
			t.Errorf("got %+v", supply)
		}
	})
}
