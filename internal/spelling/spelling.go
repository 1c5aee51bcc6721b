// Package spelling finds the name that a user meant.
package spelling

import "strings"

// Nearest returns the candidate that name is a plausible slip for, or "".
func Nearest(name string, candidates []string) string {
	const longest = 100
	best, bestDistance := "", len(name)/4+2
	if len(name) > longest {
		return ""
	}
	fold := func(s string) string { return strings.ReplaceAll(strings.ToLower(s), "_", "") }
	for _, candidate := range candidates {
		if distance := Distance(fold(name), fold(candidate)); distance < bestDistance && distance < len(name) {
			best, bestDistance = candidate, distance
		}
	}
	return best
}

// Distance counts insertions, deletions, changes and swaps of neighbours.
func Distance(a, b string) int {
	older, above, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, above, row = above, row, older
		row[0] = i + 1
		for j := range len(b) {
			change := above[j]
			if a[i] != b[j] {
				change++
			}
			row[j+1] = min(change, above[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
