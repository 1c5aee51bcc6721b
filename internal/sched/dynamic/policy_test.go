package dynamic

import (
	"math"
	"testing"
	"time"

	"neso/internal/infer"
	"neso/internal/tensor"
)

func TestDecide(t *testing.T) {
	tests := []struct {
		name      string
		preferred []int
		delay     time.Duration
		scan      scan
		count     int
		wait      time.Duration
	}{
		{"no delay sends what there is", []int{8}, 0, scan{rows: []int{1, 2}}, 2, 0},
		{"waits out the rest of the delay", []int{8}, 5 * ms, scan{rows: []int{1, 2}, waited: 2 * ms}, 0, 3 * ms},
		{"a full batch does not wait", []int{8}, 5 * ms, scan{rows: []int{4, 4}}, 2, 0},
		{"a stopped scan does not wait", []int{8}, 5 * ms, scan{rows: []int{3, 3}, stopped: true}, 2, 0},
		{"a small preferred size goes at once", []int{2, 8}, 5 * ms, scan{rows: []int{1, 1}}, 2, 0},
		{"the longest preferred prefix wins", []int{2, 4, 8}, 5 * ms, scan{rows: []int{1, 1, 1, 1, 1}}, 4, 0},
		{"preferred sizes apply with no delay", []int{2}, 0, scan{rows: []int{1, 1, 1}}, 2, 0},
		{"a hit beats a longer miss", []int{2, 6}, 5 * ms, scan{rows: []int{2, 3, 3}}, 1, 0},
		{"with no hit, cuts before the largest", []int{4}, 5 * ms, scan{rows: []int{1, 2, 3}}, 2, 0},
		{"stepping over a small size waits", []int{2, 8}, 5 * ms, scan{rows: []int{1, 2}}, 0, 5 * ms},
		{"an oversized request goes alone", []int{4}, 5 * ms, scan{rows: []int{6, 1}}, 1, 0},
		{"an expired delay sends everything", []int{2}, 5 * ms, scan{rows: []int{1, 1, 1}, waited: 5 * ms}, 3, 0},
	}
	for _, test := range tests {
		p := batchPolicy{maxRows: 8, preferred: test.preferred, delay: test.delay}
		if count, wait := p.decide(test.scan); count != test.count || wait != test.wait {
			t.Errorf("%s: got %d, %v; want %d, %v", test.name, count, wait, test.count, test.wait)
		}
	}
}

func TestAdmit(t *testing.T) {
	const levels = `dynamic_batching {
		priority_levels: 3 default_priority_level: 2
		default_queue_policy { max_queue_size: 7 default_timeout_microseconds: 4000 allow_timeout_override: true }
		priority_queue_policy { key: 1 value { default_timeout_microseconds: 9000 timeout_action: DELAY } }
		priority_queue_policy { key: 3 value { allow_timeout_override: true } }
	}`
	usual := admission{level: 2, limit: 7, timeout: 4 * ms}
	tests := []struct {
		name, config string
		priority     uint64
		timeout      time.Duration
		want         admission
	}{
		{"no batching", ``, 5, ms, admission{}},
		{"no levels", `dynamic_batching { default_queue_policy { max_queue_size: 1 } }`, 5, 0, admission{limit: 1}},
		{"priority 0", levels, 0, 0, usual},
		{"priority out of range", levels, math.MaxUint64, 0, usual},
		{"an override shortens", levels, 2, ms, admission{level: 2, limit: 7, timeout: ms}},
		{"an override cannot lengthen", levels, 2, 5 * ms, usual},
		{"a level's policy replaces the default whole", levels, 1, ms, admission{level: 1, timeout: 9 * ms, demote: true}},
		{"an override needs a default", levels, 3, ms, admission{level: 3}},
	}
	for _, test := range tests {
		if got := admit(parseConfig(t, test.config).GetDynamicBatching(), test.priority, test.timeout); got != test.want {
			t.Errorf("%s: got %+v, want %+v", test.name, got, test.want)
		}
	}
}

func TestCompatible(t *testing.T) {
	type inputs = []tensor.Tensor
	shaped := func(name string, shape ...int64) tensor.Tensor { return tensor.Tensor{Name: name, Shape: shape} }
	valued := func(data ...byte) tensor.Tensor { return tensor.Tensor{Name: "s", Shape: tensor.Shape{1}, Data: data} }
	onDevice := valued(0, 1, 0, 0)
	onDevice.Block = tensor.NewBlock(tensor.Place{Memory: tensor.Device}, nil)
	const (
		variable = `input { name: "x" dims: -1 }`
		ragged   = `input { name: "r" dims: -1 allow_ragged_batch: true }`
		optional = `input { name: "a" dims: 1 optional: true } input { name: "b" dims: 1 optional: true }`
		shape    = `input { name: "s" dims: 1 is_shape_tensor: true }`
	)
	tests := []struct {
		name, config string
		a, b         inputs
		want         bool
	}{
		{"rows may differ", variable, inputs{shaped("x", 1, 3)}, inputs{shaped("x", 2, 3)}, true},
		{"row shapes may not", variable, inputs{shaped("x", 1, 3)}, inputs{shaped("x", 1, 4)}, false},
		{"ragged shapes may", ragged + variable, inputs{shaped("r", 1, 3), shaped("x", 1, 2)}, inputs{shaped("r", 1, 4), shaped("x", 1, 2)}, true},
		{"beside a ragged input", ragged + variable, inputs{shaped("r", 1, 3), shaped("x", 1, 2)}, inputs{shaped("r", 1, 3), shaped("x", 1, 5)}, false},
		{"same optional inputs", optional, inputs{shaped("b", 1, 1)}, inputs{shaped("b", 1, 1)}, true},
		{"other optional inputs", optional, inputs{shaped("a", 1, 1)}, inputs{shaped("b", 1, 1)}, false},
		{"more optional inputs", optional, inputs{shaped("a", 1, 1)}, inputs{shaped("a", 1, 1), shaped("b", 1, 1)}, false},
		{"equal shape tensors", shape, inputs{valued(0, 1, 0, 0)}, inputs{valued(0, 1, 0, 0)}, true},
		{"shape tensors that differ after a zero byte", shape, inputs{valued(0, 1, 0, 0)}, inputs{valued(0, 2, 0, 0)}, false},
		{"a shape tensor that cannot be read", shape, inputs{valued(0, 1, 0, 0)}, inputs{onDevice}, false},
	}
	for _, test := range tests {
		m := newMatcher(parseConfig(t, test.config))
		a, b := &infer.Request{Inputs: test.a}, &infer.Request{Inputs: test.b}
		if m.compatible(a, b) != test.want || m.compatible(b, a) != test.want {
			t.Errorf("%s: want compatible = %v both ways", test.name, test.want)
		}
	}
}
