package batcher

import (
	"testing"
	"time"
)

const ms = time.Millisecond

func TestDecide(t *testing.T) {
	tests := []struct {
		name      string
		preferred []int
		delay     time.Duration
		scan      Scan
		count     int
		wait      time.Duration
	}{
		{"no delay sends what there is", []int{8}, 0, Scan{Rows: []int{1, 2}}, 2, 0},
		{"waits out the rest of the delay", []int{8}, 5 * ms, Scan{Rows: []int{1, 2}, Waited: 2 * ms}, 0, 3 * ms},
		{"a full batch does not wait", []int{8}, 5 * ms, Scan{Rows: []int{4, 4}}, 2, 0},
		{"a stopped scan does not wait", []int{8}, 5 * ms, Scan{Rows: []int{3, 3}, Stopped: true}, 2, 0},
		{"a small preferred size goes at once", []int{2, 8}, 5 * ms, Scan{Rows: []int{1, 1}}, 2, 0},
		{"the longest preferred prefix wins", []int{2, 4, 8}, 5 * ms, Scan{Rows: []int{1, 1, 1, 1, 1}}, 4, 0},
		{"preferred sizes apply with no delay", []int{2}, 0, Scan{Rows: []int{1, 1, 1}}, 2, 0},
		{"a hit beats a longer miss", []int{2, 6}, 5 * ms, Scan{Rows: []int{2, 3, 3}}, 1, 0},
		{"with no hit, cuts before the largest", []int{4}, 5 * ms, Scan{Rows: []int{1, 2, 3}}, 2, 0},
		{"stepping over a small size waits", []int{2, 8}, 5 * ms, Scan{Rows: []int{1, 2}}, 0, 5 * ms},
		{"an oversized request goes alone", []int{4}, 5 * ms, Scan{Rows: []int{6, 1}}, 1, 0},
		{"an expired delay sends everything", []int{2}, 5 * ms, Scan{Rows: []int{1, 1, 1}, Waited: 5 * ms}, 3, 0},
	}
	for _, test := range tests {
		p := Policy{maxRows: 8, preferred: test.preferred, delay: test.delay}
		if count, wait := p.Decide(test.scan); count != test.count || wait != test.wait {
			t.Errorf("%s: got %d, %v; want %d, %v", test.name, count, wait, test.count, test.wait)
		}
	}
}
