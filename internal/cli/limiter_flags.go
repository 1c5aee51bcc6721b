package cli

import (
	"math"
	"strings"

	"neso/internal/infer"
	"neso/internal/sched/limiter"
)

const (
	rateLimitOff = "off"
	rateLimitOn  = "execution_count"
)

type limiterSettings struct {
	mode     string
	supplies []limiter.Supply
}

func (s *settings) limiterFlags() []flag {
	modes := []string{rateLimitOff, rateLimitOn}
	return []flag{
		{name: "rate-limit", arg: "MODE", initial: rateLimitOff, set: lenient(oneOf(&s.limiter.mode, modes...)), help: "off or execution_count", completions: modes},
		// After the mode, which it reads.
		{name: "rate-limit-resource", arg: "NAME:COUNT[:DEVICE]", repeatable: true, set: s.limiter.addSupply, help: "how much there is of a resource"},
	}
}

func (l *limiterSettings) addSupply(value string) error {
	supply, ok := parseSupply(value)
	switch {
	case !ok:
		return inert(infer.Quote(value) + ": expected NAME:COUNT or NAME:COUNT:DEVICE, such as memory:4")
	case l.mode != rateLimitOn:
		return inert("the rate limiter is off; add --rate-limit=execution_count")
	}
	l.supplies = append(l.supplies, supply)
	return nil
}

func parseSupply(value string) (supply limiter.Supply, ok bool) {
	name, numbers, _ := strings.Cut(value, ":")
	count, device, onDevice := strings.Cut(numbers, ":")
	supply = limiter.Supply{Name: name, Device: limiter.AnyDevice}
	var err error
	if supply.Count, err = parseInt(count, math.MinInt32, math.MaxInt32); err == nil && onDevice {
		supply.Device, err = parseInt(device, limiter.AnyDevice, math.MaxInt32)
	}
	if supply.Count < 0 {
		supply.Count = math.MaxInt // Triton reads the count as unsigned
	}
	return supply, err == nil
}

func (s *settings) resolveLimiter() {
	if models := &s.Engine.Models; s.limiter.mode == rateLimitOn {
		models.Limiter, models.Config.RateLimiter = limiter.New(s.limiter.supplies), true
	}
}
