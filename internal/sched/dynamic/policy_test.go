package dynamic

import (
	"math"
	"testing"
	"time"
)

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
