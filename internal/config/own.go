package config

import (
	"maps"
	"slices"
	"strconv"
	"strings"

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
}

func (o *Own) switches() map[string]*bool {
	return map[string]*bool{OwnPrefix + "pin": &o.Pin, OwnPrefix + "snapshot": &o.Snapshot}
}

// OwnSettings reads them from a configuration that has been resolved.
func OwnSettings(cfg *pb.ModelConfig) Own {
	own := Own{Snapshot: true}
	for key, setting := range own.switches() {
		if on, err := strconv.ParseBool(cfg.GetParameters()[key].GetStringValue()); err == nil {
			*setting = on
		}
	}
	return own
}

func (d *Draft) checkOwnSettings() error {
	known := new(Own).switches()
	for _, key := range slices.Sorted(maps.Keys(d.cfg.GetParameters())) {
		value := d.cfg.GetParameters()[key].GetStringValue()
		if _, err := strconv.ParseBool(value); known[key] != nil && err != nil {
			return d.errorf(index("parameters", key), "parameter '%s' is %s; write \"true\" or \"false\"", key, infer.Quote(value))
		}
		if known[key] == nil && strings.HasPrefix(key, OwnPrefix) {
			d.warnings = append(d.warnings, d.errorf(index("parameters", key), "parameter %s has no effect; Neso's own are %s",
				infer.Quote(key), strings.Join(slices.Sorted(maps.Keys(known)), " and ")).Error())
		}
	}
	return nil
}
