package report

import "strings"

// Bars is a chart of horizontal bars, stacked if it has several parts.
type Bars struct {
	Title string
	Unit  string
	Parts []string // names of the values in each bar, for the legend; none for plain bars
	Bars  []Bar
}

// A Bar has a value for each part. One that is negative or not finite counts as zero.
type Bar struct {
	Label  string
	Values []float64
}

func drawable(v float64) bool { return v > 0 && plottable(v) }

func (b Bar) total() (sum float64) {
	for _, v := range b.Values {
		if drawable(v) {
			sum += v
		}
	}
	return sum
}

func (b Bars) render(m *markup) {
	var longest float64
	for _, bar := range b.Bars {
		longest = max(longest, bar.total())
	}
	if longest == 0 {
		return
	}
	m.raw("<figure class=\"chart\">\n")
	m.optional("<figcaption>%s</figcaption>\n", b.Title)
	if len(b.Parts) > 0 {
		m.raw("<ul class=\"legend\">\n")
		for i, part := range b.Parts {
			m.printf(`<li><svg viewBox="-10 -8 20 16" aria-hidden="true"><rect class="bar c%d" x="-6" y="-6" width="12" height="12"/></svg>%s</li>`+"\n",
				i%colours, part)
		}
		m.raw("</ul>\n")
	}
	m.raw("<div class=\"bars\">\n")
	for _, bar := range b.Bars {
		m.printf(`<span>%s</span><svg role="img" aria-label="%[1]s">`, bar.Label)
		b.stack(m, bar, longest)
		m.printf("</svg><span class=\"number\">%s</span>\n", withUnit(bar.total(), b.Unit))
	}
	m.raw("</div>\n</figure>\n")
}

func (b Bars) stack(m *markup, bar Bar, longest float64) {
	var x float64
	for i, v := range bar.Values {
		if !drawable(v) {
			continue
		}
		name := bar.Label
		if i < len(b.Parts) {
			name = b.Parts[i]
		}
		width := v / longest * 100
		m.printf(`<rect class="bar c%d" x="%.2f%%" width="%.2f%%" height="100%%"><title>%s</title></rect>`,
			i%colours, x, width, strings.TrimPrefix(name+": "+withUnit(v, b.Unit), ": "))
		x += width
	}
}
