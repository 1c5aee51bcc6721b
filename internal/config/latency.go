package config

import (
	"errors"
	"maps"
	"slices"
	"time"

	"neso/internal/pb"
)

const latencyTarget = OwnPrefix + "latency_target"

func setLatencyTarget(o *Own, value string) error {
	target, err := time.ParseDuration(value)
	if err != nil || target < 0 {
		return errors.New(`write a time with its unit, such as "50ms", or "0" for none`)
	}
	o.LatencyTarget = target
	return nil
}

// checkLatencyTarget refuses the settings that contradict a target, and warns of those that it replaces.
func (c *completion) checkLatencyTarget() error {
	if OwnSettings(c.cfg).LatencyTarget == 0 {
		return nil
	}
	path, batcher, limit := index("parameters", latencyTarget), c.cfg.GetDynamicBatching(), c.cfg.GetMaxBatchSize()
	policies := append(slices.Collect(maps.Values(batcher.GetPriorityQueuePolicy())), batcher.GetDefaultQueuePolicy())
	switch {
	case c.cfg.GetEnsembleScheduling() != nil:
		return c.errorf(path, "%s does not suit an ensemble, which has no queue; set it on the models of its steps", latencyTarget)
	case c.cfg.GetSequenceBatching() != nil:
		return c.errorf(path, "%s does not suit sequence_batching, as a shed request would break its sequence; remove one or the other", latencyTarget)
	case c.desc.SelfBatching || c.cfg.GetModelTransactionPolicy().GetDecoupled():
		return c.errorf(path, "%s does not suit a model that streams its responses, as an execution does not tell when they end; remove it", latencyTarget)
	case slices.ContainsFunc(policies, func(p *pb.ModelQueuePolicy) bool { return p.GetTimeoutAction() == pb.ModelQueuePolicy_DELAY }):
		return c.errorf(path, "%s sheds late requests, which timeout_action DELAY keeps; remove one or the other", latencyTarget)
	case batcher == nil && limit > 1:
		c.warnf(path, "%s only sheds requests, and merges none; add dynamic_batching {}", latencyTarget)
	}
	if sizes := batcher.GetPreferredBatchSize(); len(sizes) > 0 && !slices.Equal(sizes, []int32{limit}) {
		c.warnf("dynamic_batching.preferred_batch_size", "preferred_batch_size has no effect, as %s chooses the sizes; remove one or the other", latencyTarget)
	}
	if batcher.GetMaxQueueDelayMicroseconds() > 0 {
		c.warnf("dynamic_batching.max_queue_delay_microseconds", "max_queue_delay_microseconds has no effect, as %s chooses the delay; remove one or the other", latencyTarget)
	}
	return nil
}
