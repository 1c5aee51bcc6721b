package grammar

import (
	"cmp"
	"fmt"
	"strings"
)

// A bound is a limit in plain decimal notation.
type bound struct {
	value     string
	direction int // 1 for a minimum, -1 for a maximum
	exclusive bool
}

// exactDigits survive a reader's conversion to a float64.
const exactDigits = 15

// number writes a constrained number without an exponent, so that its digits can be compared.
func (b *builder) number(all []*schema, integer bool) string {
	var a automaton
	digits, decimals := 19, exactDigits // as in an int64
	longest := exactDigits + 1
	for _, s := range all {
		for _, limit := range s.bounds {
			a = b.intersect(a, b.beyond(limit))
			whole, fraction, _ := strings.Cut(strings.TrimPrefix(limit.value, "-"), ".")
			digits, decimals = max(digits, len(whole)+1), max(decimals, len(fraction)+1)
			longest = max(longest, len(limit.value)+2)
		}
		if s.divisor > 0 {
			a, integer = b.intersect(a, b.multiples(s.divisor)), true
		}
		if s.decimals > 0 {
			a = b.intersect(a, b.regex(pattern{source: fmt.Sprintf(`-?\d+(\.\d{1,%d})?`, s.decimals)}))
		}
	}
	shape := fmt.Sprintf(`-?(0|[1-9]\d{0,%d})`, digits-1)
	switch {
	case a == nil && integer:
		return b.primitive("integer")
	case a == nil:
		return b.primitive("number")
	case !integer:
		shape += fmt.Sprintf(`(\.\d{1,%d})?`, decimals)
		a = b.intersect(a, b.ofLength(1, longest))
	}
	return b.automaton(b.intersect(a, b.regex(pattern{source: shape})), class.String)
}

// beyond accepts the numbers on the right side of a bound, and text that is no number.
func (b *builder) beyond(limit bound) automaton {
	magnitude, negative := strings.CutPrefix(limit.value, "-")
	whole, fraction, _ := strings.Cut(magnitude, ".")
	fraction = strings.TrimRight(fraction, "0")
	type reading struct {
		negative, nonzero, afterPoint bool
		// digits counts those of the current part, and order compares them with the limit's.
		digits, order int
	}
	wholeOrder := func(r reading) int { return cmp.Or(cmp.Compare(r.digits, len(whole)), r.order) }
	return explore(b, reading{}, func(r reading) (bool, []move[reading]) {
		var moves []move[reading]
		part, order := fraction, r.order
		if r == (reading{}) {
			moves = append(moves, move[reading]{span{'-', '-'}, reading{negative: true}})
		}
		if !r.afterPoint {
			part, order = whole, wholeOrder(r)
			moves = append(moves, move[reading]{span{'.', '.'}, reading{r.negative, r.nonzero, true, 0, order}})
		}
		for digit := '0'; digit <= '9'; digit++ {
			next, against := r, '0'
			if r.digits < len(part) {
				against = rune(part[r.digits])
			}
			next.nonzero, next.digits = r.nonzero || digit != '0', min(r.digits+1, len(part)+1)
			next.order = cmp.Or(r.order, cmp.Compare(digit, against))
			moves = append(moves, move[reading]{span{digit, digit}, next})
		}
		if order == 0 && fraction != "" && (!r.afterPoint || r.digits < len(fraction)) {
			order = -1
		}
		if r.negative != negative {
			order = 1
		}
		if r.negative {
			order = -order
		}
		return (r.nonzero || !r.negative) && (order == limit.direction || order == 0 && !limit.exclusive), moves
	})
}

func (b *builder) multiples(divisor int) automaton {
	return explore(b, 0, func(remainder int) (bool, []move[int]) {
		moves := []move[int]{{span{'-', '-'}, remainder}}
		for digit := '0'; digit <= '9'; digit++ {
			moves = append(moves, move[int]{span{digit, digit}, (remainder*10 + int(digit-'0')) % divisor})
		}
		return remainder == 0, moves
	})
}
