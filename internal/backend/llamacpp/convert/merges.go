package convert

import (
	"cmp"
	"iter"
	"slices"
	"strings"
)

// llama.cpp can tokenize a vocabulary that spells spaces as ▁ in two ways. By scores, it can put a
// space before every stretch of text; by merges, before the first only. So the tokenizer's
// spacePrefix picks the way, and its scores or merges are derived from the other if need be.

// splits yields each way to spell text as two tokens.
func splits(text string, ids map[string]int) iter.Seq2[string, string] {
	return func(yield func(left, right string) bool) {
		for at := range text {
			if _, known := ids[text[:at]]; known && at > 0 {
				if _, known := ids[text[at:]]; known && !yield(text[:at], text[at:]) {
					return
				}
			}
		}
	}
}

// scoreByMerges ranks each token by the first merge that makes it.
func (c *conversion) scoreByMerges(v *vocabulary) {
	ids := v.ids()
	for id := range v.tokens {
		v.tokens[id].score = -float32(len(v.merges))
	}
	listed := make(map[string]bool, len(v.merges))
	for rank, pair := range slices.Backward(v.merges) {
		listed[pair] = true
		v.tokens[ids[strings.Replace(pair, " ", "", 1)]].score = -float32(rank)
	}
	for _, t := range v.tokens {
		for left, right := range splits(t.text, ids) {
			if !listed[left+" "+right] {
				c.warn("some text may be tokenized differently, because llama.cpp merges any two tokens that spell a third, such as %.40q and %.40q", left, right)
				return
			}
		}
	}
}

// mergeByScores lists the merges of the best tokens first. Among equals, as runs of spaces often
// are, a long left side comes first: that is what merging from the left gives.
func (v *vocabulary) mergeByScores() {
	type candidate struct {
		left, right string
		score       float32
	}
	var candidates []candidate
	ids := v.ids()
	for _, t := range v.tokens {
		for left, right := range splits(t.text, ids) {
			if t.kind == kindNormal && !strings.Contains(t.text, " ") {
				candidates = append(candidates, candidate{left, right, t.score})
			}
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(b.score, a.score), len(b.left)-len(a.left), len(b.right)-len(a.right))
	})
	for _, pair := range candidates {
		v.merges = append(v.merges, pair.left+" "+pair.right)
	}
}

// splitAtNewlines picks the splitter that does least: it marks spaces, and parts newlines from the rest.
func (c *conversion) splitAtNewlines(v *vocabulary) {
	v.splitter = "sarvam-moe"
	for _, pair := range v.merges {
		if strings.Contains(pair, "\n") && strings.Trim(pair, "\n") != " " {
			c.warn("text around newlines may be tokenized differently, because llama.cpp never makes a merge such as %.40q", pair)
			return
		}
	}
}
