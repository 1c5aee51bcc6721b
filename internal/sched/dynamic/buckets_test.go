package dynamic

import (
	"testing"

	"neso/internal/infer"
	"neso/internal/tensor"
)

func bucketed(batching string) string {
	return `max_batch_size: 3 dynamic_batching {` + batching + `}
		input { name: "attention_mask" data_type: TYPE_INT64 dims: -1 }
		parameters { key: "neso.length_buckets" value { string_value: "4,8" } }`
}

// ofLengths makes a request of each length, named by a letter in turn.
func ofLengths(lengths ...int64) []infer.Request {
	requests := plain("abcdefghijkl"[:len(lengths)])
	for i, length := range lengths {
		requests[i].Inputs = []tensor.Tensor{{Name: "attention_mask", Shape: tensor.Shape{1, length}}}
	}
	return requests
}

func TestInterleavedBucketsMakeFullBatchesOldestFirst(t *testing.T) {
	withRig(t, bucketed(""), one(taking(ms)), func(g *rig) {
		g.submit(ofLengths(1, 2, 5, 9, 3, 8, 10, 4, 6, 1, 9)...)
		g.wantBatches("0s a", "1ms beh", "2ms cfi", "3ms dk", "4ms g", "5ms j")
	})
}

func TestAnotherBucketDoesNotEndTheDelayUntilItCouldFillABatch(t *testing.T) {
	const delay = "max_queue_delay_microseconds: 5000"
	withRig(t, bucketed(delay), one(taking(0)), func(g *rig) {
		g.submit(ofLengths(1, 5, 2, 6, 3)...)
		g.wantBatches("0s ace", "5ms bd")
	})
	withRig(t, bucketed(delay), one(taking(0)), func(g *rig) {
		g.submit(ofLengths(1, 5, 6, 7)...)
		g.wantBatches("0s a", "0s bcd")
	})
}

func TestPreservedOrderPassesOverNoBucket(t *testing.T) {
	withRig(t, bucketed("preserve_ordering: true"), one(taking(ms)), func(g *rig) {
		g.submit(ofLengths(1, 2, 3, 5, 4)...)
		g.wantBatches("0s a", "1ms bc", "2ms d", "3ms e")
	})
}
