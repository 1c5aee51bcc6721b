package kit

import (
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/pb"
)

// CheckSettings warns of each --backend-config key for which whyIdle gives a reason, and
// returns the others.
func (o *Options) CheckSettings(whyIdle func(key string) string) map[string]string {
	honoured := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(o.Settings)) {
		if reason := whyIdle(key); reason != "" {
			o.Log.Warn("a --backend-config key has no effect: "+reason, "key", key)
		} else {
			honoured[key] = o.Settings[key]
		}
	}
	return honoured
}

// Parameters returns a model's parameters, less Neso's own, over the server's defaults.
func Parameters(spec backend.Spec, defaults map[string]string) map[string]string {
	values := map[string]string{}
	maps.Copy(values, defaults)
	for key, parameter := range spec.Config.GetParameters() {
		if !strings.HasPrefix(key, config.OwnPrefix) {
			values[key] = parameter.GetStringValue()
		}
	}
	return values
}

// WarnIdle says why a model's parameter changes nothing.
func WarnIdle(log *slog.Logger, key, reason string) {
	log.Warn("a parameter has no effect: "+reason, "parameter", key)
}

// BadParameter refuses a value. expected says what would do.
func BadParameter(key, value string, expected error) error {
	return infer.Invalidf("parameter '%s' is %s: %w", key, infer.Quote(value), expected)
}

// ParseThreads reads a count of threads. Its error is for BadParameter.
func ParseThreads(value string) (int, error) {
	n, err := strconv.ParseUint(value, 10, 16)
	if err != nil {
		return 0, errors.New("expected a number of threads, or 0 for the default")
	}
	return int(n), nil
}

// TunesGraph reports whether cfg has settings that only a backend with a graph can honour.
func TunesGraph(cfg *pb.ModelConfig) bool {
	optimization := cfg.GetOptimization()
	return optimization.GetGraph() != nil || optimization.GetExecutionAccelerators() != nil || cfg.GetModelOperations() != nil
}

// Quietly is for the steps around a load, as opening the model gives the warnings.
func Quietly(spec backend.Spec) backend.Spec {
	spec.Log = slog.New(slog.DiscardHandler)
	return spec
}
