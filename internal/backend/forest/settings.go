package forest

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"neso/internal/backend"
	"neso/internal/backend/kit"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/spelling"
)

const (
	modelTypeKey     = "model_type"
	classifierKey    = "is_classifier"
	oldClassifierKey = "output_class"
	probabilitiesKey = "predict_proba"
	thresholdKey     = "threshold"
	skipUnknownKey   = "xgboost_allow_unknown_field"

	defaultThreshold = 0.5
)

var (
	honouredKeys = []string{modelTypeKey, classifierKey, oldClassifierKey, probabilitiesKey, thresholdKey, skipUnknownKey}
	// tuningKeys choose among FIL's kernels, and change no answer.
	tuningKeys = []string{
		"algo", "blocks_per_sm", "chunk_size", "cpu_nthread", "layout", "storage_type",
		"threads_per_tree", "transfer_threshold", "use_experimental_optimizations",
	}
)

type settings struct {
	modelType                              string
	classifier, probabilities, skipUnknown bool
	threshold                              float32
}

func readSettings(spec backend.Spec) (settings, error) {
	parameters := spec.Config.GetParameters()
	s := settings{modelType: parameters[modelTypeKey].GetStringValue(), threshold: defaultThreshold}
	if s.modelType != "" && formats[s.modelType] == nil {
		return s, fmt.Errorf("unknown model_type %s; use one of %s", infer.Quote(s.modelType), strings.Join(slices.Sorted(maps.Keys(formats)), ", "))
	}
	// As in FIL, the old name counts if both are given.
	for _, flag := range []struct {
		key   string
		value *bool
	}{{classifierKey, &s.classifier}, {oldClassifierKey, &s.classifier}, {probabilitiesKey, &s.probabilities}, {skipUnknownKey, &s.skipUnknown}} {
		if parameter, ok := parameters[flag.key]; ok {
			var err error
			if *flag.value, err = strconv.ParseBool(parameter.GetStringValue()); err != nil {
				return s, fmt.Errorf("the parameter %s is %s; use true or false", flag.key, infer.Quote(parameter.GetStringValue()))
			}
		}
	}
	if parameter, ok := parameters[thresholdKey]; ok {
		threshold, err := strconv.ParseFloat(strings.TrimSpace(parameter.GetStringValue()), 32)
		if err != nil || math.IsNaN(threshold) {
			return s, fmt.Errorf("the parameter %s is %s; use a number, such as 0.5", thresholdKey, infer.Quote(parameter.GetStringValue()))
		}
		s.threshold = float32(threshold)
	}
	return s, nil
}

// warnOfIdleSettings spares a threshold of 0.5, which FIL requires of every classifier.
func (s settings) warnOfIdleSettings(spec backend.Spec, usesThreshold bool) {
	parameters := spec.Config.GetParameters()
	var tuning []string
	for _, key := range slices.Sorted(maps.Keys(parameters)) {
		reason := ""
		switch {
		case slices.Contains(tuningKeys, key):
			tuning = append(tuning, key)
		case key == thresholdKey && !usesThreshold && s.threshold != defaultThreshold:
			reason = "it is for a model with one score a target, with is_classifier true and predict_proba false"
		case key == classifierKey && parameters[oldClassifierKey] != nil:
			reason = "its old name, output_class, is given too and counts instead; remove that"
		case !slices.Contains(honouredKeys, key) && !strings.HasPrefix(key, config.OwnPrefix):
			reason = "the fil backend does not know it"
			if meant := spelling.Nearest(key, honouredKeys); meant != "" {
				reason += "; did you mean " + meant + "?"
			}
		}
		if reason != "" {
			kit.WarnIdle(spec.Log, key, reason)
		}
	}
	if len(tuning) > 0 {
		spec.Log.Info("parameters that tune FIL's kernels have no effect here, and change no answer", "parameters", strings.Join(tuning, " "))
	}
	if kit.TunesGraph(spec.Config) {
		spec.Log.Warn("optimization.graph, optimization.execution_accelerators and model_operations have no effect on a forest")
	}
}
