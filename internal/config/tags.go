package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"neso/internal/infer"
	"neso/internal/lazy"
)

var notInLabelName = lazy.Regexp(`\W`)

// checkMetricTags checks that each tag can be a Prometheus label. A tag gets the
// prefix "_", and names that begin with "__" are reserved.
func (c *completion) checkMetricTags() error {
	for _, key := range slices.Sorted(maps.Keys(c.cfg.GetMetricTags())) {
		if valid := cmp.Or(strings.TrimLeft(notInLabelName().ReplaceAllString(key, "_"), "_"), "tag"); valid != key {
			return c.fixf(index("metric_tags", key)+".key", fmt.Sprintf("key: %q", valid), "metric tag %s may hold only letters, digits and, after the first, '_'", infer.Quote(key))
		}
	}
	return nil
}
