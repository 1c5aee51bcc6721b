package wake

// longestRest is the most chances that a Backoff sits out.
const longestRest = 1023

// A Backoff rations a bet that costs little and may not pay, such as polling before a sleep.
// After each loss in a row it sits out twice as many chances, so a hopeless bet wastes next to nothing.
type Backoff struct{ rest, skips int }

// Due reports whether to take this chance. Settle then says how it went.
func (b *Backoff) Due() bool {
	if b.skips > 0 {
		b.skips--
		return false
	}
	return true
}

// Settle notes how the bet went.
func (b *Backoff) Settle(won bool) {
	if won {
		b.rest = 0
	} else {
		b.skips, b.rest = b.rest, min(2*b.rest+1, longestRest)
	}
}
