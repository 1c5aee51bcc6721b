package config

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"neso/internal/infer"
	"neso/internal/pb"
)

// OwnPrefix begins the keys of Neso's own parameters. Triton hands them to a
// backend that ignores them, so a repository that has some can still go back.
const OwnPrefix = "neso."

// Own holds a model's parameters that are Neso's and not a backend's.
type Own struct {
	// Pin keeps the model in memory when models load on demand.
	Pin bool
	// Snapshot is false for a model that must always load from its own files.
	Snapshot bool
	// Isolate, if set, says whether the model runs in a worker, where there is a choice.
	Isolate *bool
	// HangTimeout is how long a worker may be silent on a batch. Zero is for ever.
	HangTimeout time.Duration
	// LatencyTarget is the time within which the batcher aims to answer. Zero is none.
	LatencyTarget time.Duration
}

// ownParameters set a field from a parameter's value, or say what they expected.
var ownParameters = map[string]func(*Own, string) error{
	OwnPrefix + "pin":      ownSwitch(func(o *Own, on bool) { o.Pin = on }),
	OwnPrefix + "snapshot": ownSwitch(func(o *Own, on bool) { o.Snapshot = on }),
	OwnPrefix + "isolate":  ownSwitch(func(o *Own, on bool) { o.Isolate = &on }),
	// PaddingOf reads these two, as they mean nothing without the model's tensors.
	LengthBuckets: func(_ *Own, value string) error { _, err := parseBuckets(value); return err },
	PadValues:     func(_ *Own, value string) error { _, err := parsePadValues(value); return err },
	OwnPrefix + "hang_timeout": func(o *Own, value string) error {
		timeout, err := time.ParseDuration(value)
		if err != nil || timeout < 0 {
			return errors.New(`write a time with its unit, such as "30s", or "0" for none`)
		}
		o.HangTimeout = timeout
		return nil
	},
	latencyTarget: setLatencyTarget,
}

func ownSwitch(set func(*Own, bool)) func(*Own, string) error {
	return func(o *Own, value string) error {
		on, err := strconv.ParseBool(value)
		if err != nil {
			return errors.New(`write "true" or "false"`)
		}
		set(o, on)
		return nil
	}
}

// OwnSettings reads them from a configuration that has been resolved.
func OwnSettings(cfg *pb.ModelConfig) Own {
	own := Own{Snapshot: true, HangTimeout: 5 * time.Minute}
	for key, parameter := range cfg.GetParameters() {
		if set := ownParameters[key]; set != nil {
			_ = set(&own, parameter.GetStringValue()) // Resolve has checked it
		}
	}
	return own
}

func (d *Draft) checkOwnSettings() error {
	for _, key := range slices.Sorted(maps.Keys(d.cfg.GetParameters())) {
		value, path := d.cfg.GetParameters()[key].GetStringValue(), index("parameters", key)
		if set := ownParameters[key]; set != nil {
			if err := set(&Own{}, value); err != nil {
				return d.errorf(path, "parameter '%s' is %s; %w", key, infer.Quote(value), err)
			}
		} else if strings.HasPrefix(key, OwnPrefix) {
			d.warnings = append(d.warnings, d.errorf(path, "parameter %s has no effect; Neso's own are %s",
				infer.Quote(key), strings.Join(slices.Sorted(maps.Keys(ownParameters)), ", ")).Error())
		}
	}
	return nil
}
