package wake

import (
	"slices"
	"testing"
)

func TestBackoffDoublesItsRestUntilAWin(t *testing.T) {
	var b Backoff
	var taken []int
	for chance := range 3075 {
		if b.Due() {
			taken = append(taken, chance)
			b.Settle(chance == 3071)
		}
	}
	if want := []int{0, 1, 3, 7, 15, 31, 63, 127, 255, 511, 1023, 2047, 3071, 3072, 3073}; !slices.Equal(taken, want) {
		t.Errorf("took the chances %v, want %v", taken, want)
	}
}
