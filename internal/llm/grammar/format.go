package grammar

import (
	"fmt"
	"strings"
)

// maxSymbols bounds the matcher's form of a grammar, in which repetitions are spelled out.
const maxSymbols = 1_000_000

// format writes rules, of which the first is the root.
func format(rules []*rule) string {
	names, symbols := map[*rule]string{rules[0]: "root"}, 0
	for i, r := range rules[1:] {
		names[r] = fmt.Sprintf("r%d", i+1)
	}
	var out strings.Builder
	for _, r := range rules {
		out.WriteString(names[r] + " ::=")
		for i, items := range r.alternatives {
			if i > 0 {
				out.WriteString(" |")
			}
			if len(items) == 0 {
				out.WriteString(` ""`)
			}
			symbols++
			for _, it := range items {
				symbols += max(1, len(it.literal))*max(1, it.least) + 5*max(0, it.most-it.least)
				out.WriteString(" " + it.format(names))
			}
		}
		if out.WriteByte('\n'); out.Len() > maxOutput || symbols > maxSymbols {
			panic(refusal{errTooComplex})
		}
	}
	return out.String()
}

func (it item) format(names map[*rule]string) string {
	text := names[it.rule]
	if it.literal != "" {
		text = quote(it.literal)
	} else if it.rule == nil {
		text = it.class.String()
	}
	return text + counts(it.least, it.most)
}

func counts(least, most int) string {
	switch {
	case most == unbounded:
		return fmt.Sprintf("{%d,}", least)
	case least == 1 && most == 1:
		return ""
	}
	return fmt.Sprintf("{%d,%d}", least, most)
}
