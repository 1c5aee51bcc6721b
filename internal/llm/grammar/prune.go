package grammar

import "slices"

func (it item) isText() bool { return it.literal != "" || len(it.class) > 0 }

// finishing returns the rules that match some text.
func finishing(rules []*rule) map[*rule]bool {
	type alternative struct {
		of      *rule
		missing int
	}
	waiting, found := map[*rule][]*alternative{}, map[*rule]bool{}
	var ready []*rule
	for _, r := range rules {
		for _, items := range r.alternatives {
			a := &alternative{of: r}
			for _, it := range items {
				if it.least > 0 && !it.isText() {
					a.missing++
					waiting[it.rule] = append(waiting[it.rule], a)
				}
			}
			if a.missing == 0 {
				ready = append(ready, r)
			}
		}
	}
	for i := 0; i < len(ready); i++ {
		if r := ready[i]; !found[r] {
			found[r] = true
			for _, a := range waiting[r] {
				if a.missing--; a.missing == 0 {
					ready = append(ready, a.of)
				}
			}
		}
	}
	return found
}

// prune removes what cannot be finished, so that any text begun can be.
func prune(rules []*rule) {
	finishes := finishing(rules)
	if !finishes[rules[0]] {
		refuse("no output can satisfy it")
	}
	dead := func(it item) bool { return it.most == 0 || !it.isText() && !finishes[it.rule] }
	for _, r := range rules {
		r.alternatives = slices.DeleteFunc(r.alternatives, func(items []item) bool {
			return slices.ContainsFunc(items, func(it item) bool { return it.least > 0 && dead(it) })
		})
		for i, items := range r.alternatives {
			r.alternatives[i] = slices.DeleteFunc(items, dead)
		}
	}
}

func reachable(root *rule) []*rule {
	rules, seen := []*rule{root}, map[*rule]bool{root: true, nil: true}
	for i := 0; i < len(rules); i++ {
		for _, items := range rules[i].alternatives {
			for _, it := range items {
				if !seen[it.rule] {
					seen[it.rule], rules = true, append(rules, it.rule)
				}
			}
		}
	}
	return rules
}
