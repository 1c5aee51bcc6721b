package report

import (
	"math"
	"strconv"
	"strings"
)

// Number formats a measurement with three significant digits, or all of its whole digits:
// 0.0123, 1.50, 12,346. One that is not finite is a dash.
func Number(v float64) string {
	size := math.Abs(v)
	switch {
	case !finite(v):
		return "–"
	case v == 0:
		return "0"
	case size < 1e-4 || size >= 1e12:
		return strconv.FormatFloat(v, 'g', 3, 64)
	}
	// Rounding may add a digit: 9.996 is 10.0.
	decimals := max(0, 2-int(math.Floor(math.Log10(size/0.9995))))
	return grouped(strconv.FormatFloat(v, 'f', decimals, 64))
}

// Count formats a whole number: 12,346.
func Count[T ~int | ~int32 | ~int64](n T) string { return grouped(strconv.FormatInt(int64(n), 10)) }

func grouped(number string) string {
	end := strings.IndexByte(number, '.')
	if end < 0 {
		end = len(number)
	}
	for i := end - 3; i > 0 && number[i-1] != '-'; i -= 3 {
		number = number[:i] + "," + number[i:]
	}
	return number
}

func finite(v float64) bool { return !math.IsNaN(v) && !math.IsInf(v, 0) }

func withUnit(v float64, unit string) string { return strings.TrimSpace(Number(v) + " " + unit) }
