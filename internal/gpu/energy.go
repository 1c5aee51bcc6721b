package gpu

// Energy returns the joules that the cards have used together since the driver was
// loaded. It reports false if none of them counts that.
func Energy() (joules float64, ok bool) {
	all, _ := sensors()
	counted := map[uintptr]bool{} // MIG slices share a card
	for _, s := range all {
		if used, err := s.card.Energy(); err == nil && !counted[uintptr(s.card)] {
			counted[uintptr(s.card)] = true
			joules += used
		}
	}
	return joules, len(counted) > 0
}
