package cli

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"neso/internal/infer"
)

func (s *settings) metricsConfigFlag() flag {
	return flag{
		name: "metrics-config", arg: "KEY=VALUE", repeatable: true, set: s.addMetricsConfig, help: "the forms of the latency metrics",
		completions: []string{"counter_latencies=", "summary_latencies=", "summary_quantiles=", "histogram_latencies="},
	}
}

// addMetricsConfig only warns of a key or value that it cannot use, as Triton starts with any.
func (s *settings) addMetricsConfig(setting string) error {
	key, value, ok := strings.Cut(setting, "=")
	if !ok {
		return inert(infer.Quote(setting) + ": expected KEY=VALUE, such as summary_latencies=true")
	}
	latencies := &s.Latencies
	on, err := parseBool(value)
	switch key {
	case "counter_latencies":
		latencies.NoCounters = !on && err == nil
	case "summary_latencies":
		latencies.Summaries = on
	case "histogram_latencies":
		latencies.Histograms, s.Engine.Models.Config.Histograms = on, on
	case "summary_quantiles":
		latencies.Quantiles, err = parseQuantiles(value)
	default:
		err = errors.New("the keys are counter_latencies, summary_latencies, summary_quantiles and histogram_latencies")
	}
	if err != nil {
		return inert(infer.Quote(setting) + ": " + err.Error())
	}
	return nil
}

func parseQuantiles(list string) (map[float64]float64, error) {
	fraction := func(text string) (float64, bool) {
		n, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
		return n, err == nil && n >= 0 && n <= 1
	}
	quantiles := map[float64]float64{}
	// Triton's manual quotes the list, and a manifest's arguments pass no shell.
	for pair := range strings.SplitSeq(strings.Trim(list, `",`), ",") {
		first, second, _ := strings.Cut(pair, ":")
		quantile, isQuantile := fraction(first)
		tolerance, isTolerance := fraction(second)
		if !isQuantile || !isTolerance {
			return nil, errors.New("expected pairs of QUANTILE:ERROR from 0 to 1, such as 0.5:0.05,0.99:0.001")
		}
		quantiles[quantile] = tolerance
	}
	return quantiles, nil
}

// milliseconds takes a fraction too, as Triton's --metrics-interval-ms does.
func milliseconds(to *time.Duration) setter {
	return func(value string) error {
		if n, err := strconv.ParseFloat(value, 64); err == nil && n >= 0 && n <= math.MaxInt32 {
			*to = time.Duration(n * float64(time.Millisecond))
			return nil
		}
		return errors.New("expected a number of milliseconds, such as 2000")
	}
}

func (s *settings) checkMetrics() []warning {
	if s.Latencies.Quantiles != nil && !s.Latencies.Summaries {
		return []warning{{source: "--metrics-config", reason: "summary_quantiles needs summary_latencies=true"}}
	}
	return nil
}
