package config

import (
	"fmt"
	"maps"
	"slices"

	"neso/internal/pb"
)

func (c *completion) checkPreferredSizes() error {
	path, sizes, limit := "dynamic_batching", c.cfg.GetDynamicBatching().GetPreferredBatchSize(), c.cfg.GetMaxBatchSize()
	if oldest := c.cfg.GetSequenceBatching().GetOldest(); oldest != nil {
		// A model that does not batch runs one request at a time.
		path, sizes, limit = "sequence_batching.oldest", oldest.GetPreferredBatchSize(), max(limit, 1)
	}
	for _, size := range sizes {
		if size < 1 || size > limit {
			return c.errorf(path+".preferred_batch_size", "preferred_batch_size %d is not between 1 and max_batch_size, which is %d; change one or the other", size, c.cfg.GetMaxBatchSize())
		}
	}
	return nil
}

func (c *completion) completeBatcher() error {
	batcher, limit := c.cfg.GetDynamicBatching(), c.cfg.GetMaxBatchSize()
	if batcher == nil {
		return nil
	}
	if len(batcher.GetPreferredBatchSize()) == 0 && limit > 0 {
		batcher.PreferredBatchSize = []int32{limit}
	}
	if c.desc.SelfBatching {
		c.warnf("dynamic_batching", "dynamic_batching has no effect: requests leave its queue at once for the model's own running batch; remove it, and size that batch with the parameter max_sequences")
	} else if limit == 0 {
		c.warnf("dynamic_batching", "dynamic_batching merges no requests while max_batch_size is 0")
	}
	if err := c.checkQueuePolicy("dynamic_batching.default_queue_policy", batcher.GetDefaultQueuePolicy()); err != nil {
		return err
	}
	return c.checkPriorities(batcher)
}

func (c *completion) checkPriorities(batcher *pb.ModelDynamicBatching) error {
	levels, policies := batcher.GetPriorityLevels(), batcher.GetPriorityQueuePolicy()
	switch level := batcher.GetDefaultPriorityLevel(); {
	case levels == 0:
		if level != 0 || len(policies) > 0 {
			c.warnf("dynamic_batching", "default_priority_level and priority_queue_policy have no effect without priority_levels")
		}
		return nil
	case level == 0 || level > levels:
		return c.fixf("dynamic_batching.default_priority_level", fmt.Sprintf("default_priority_level: %d", levels), "default_priority_level must be between 1 and priority_levels, which is %d", levels)
	case levels > 1 && batcher.GetPreserveOrdering():
		return c.errorf("dynamic_batching.preserve_ordering", "preserve_ordering cannot hold across %d priority_levels; remove one or the other", levels)
	}
	for _, level := range slices.Sorted(maps.Keys(policies)) {
		path := index("dynamic_batching.priority_queue_policy", level)
		if level == 0 || level > levels {
			return c.errorf(path, "priority_queue_policy has key %d, which is not between 1 and priority_levels, %d", level, levels)
		}
		if err := c.checkQueuePolicy(path+".value", policies[level]); err != nil {
			return err
		}
	}
	return nil
}

func (c *completion) checkQueuePolicy(path string, policy *pb.ModelQueuePolicy) error {
	timeout := policy.GetDefaultTimeoutMicroseconds()
	if c.cfg.GetDynamicBatching().GetPreserveOrdering() && timeout != 0 && policy.GetTimeoutAction() == pb.ModelQueuePolicy_DELAY {
		return c.fixf(path+".timeout_action", "timeout_action: REJECT", "DELAY reorders requests, which preserve_ordering forbids")
	}
	if policy.GetAllowTimeoutOverride() && timeout == 0 {
		c.warnf(path+".allow_timeout_override", "allow_timeout_override has no effect: a request can only shorten default_timeout_microseconds, so set that too")
	}
	return nil
}
