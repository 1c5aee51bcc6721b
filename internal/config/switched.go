package config

import (
	"neso/internal/infer"
	"neso/internal/observe"
)

// warnOfSwitchedFields covers the fields that act only when a flag of the server is on.
func (c *completion) warnOfSwitchedFields(opts Options) {
	for i, group := range c.cfg.GetInstanceGroup() {
		if group.GetRateLimiter() != nil && !opts.RateLimiter {
			c.warnf(index("instance_group", i)+".rate_limiter", "instance_group.rate_limiter has no effect without --rate-limit=execution_count")
		}
	}
	for i, control := range c.cfg.GetModelMetrics().GetMetricControl() {
		const field = "model_metrics.metric_control"
		switch family := control.GetMetricIdentifier().GetFamily(); {
		case family != observe.FirstResponseFamily:
			c.warnf(index(field, i), "%s has no effect on the family %s: only %s takes buckets", field, infer.Quote(family), observe.FirstResponseFamily)
		case !observe.ValidBuckets(control.GetHistogramOptions().GetBuckets()):
			c.warnf(index(field, i), "%s has no effect: histogram_options needs buckets, each above the one before", field)
		case !opts.Histograms:
			c.warnf(index(field, i), "%s has no effect without --metrics-config histogram_latencies=true", field)
		}
	}
}
