package report

import "math"

// A plot draws the inside of a chart's axes.
type plot struct {
	*markup
	chart Chart
	x, y  ruler
}

func newPlot(m *markup, c Chart, series []drawing, limits []Limit) plot {
	var xs, ys []float64
	for _, s := range series {
		for _, point := range s.Points {
			xs, ys = append(xs, point.X), append(ys, point.Y)
		}
	}
	for _, limit := range limits {
		if limit.OnY {
			ys = append(ys, limit.Value)
		} else {
			xs = append(xs, limit.Value)
		}
	}
	return plot{m, c, fit(c.X.Scale, xs), fit(c.Y.Scale, ys)}
}

// place is in percent from the top left.
func (p plot) place(point Point) (x, y float64) { return p.x.at(point.X), 100 - p.y.at(point.Y) }

func (p plot) grid() {
	p.raw("<g class=\"ticks\">\n")
	for _, tick := range p.x.minorTicks() {
		p.printf(`<line class="minor" x1="%.2f%%" x2="%.2[1]f%%" y2="100%%"/>`, p.x.at(tick))
	}
	for _, tick := range p.y.minorTicks() {
		p.printf(`<line class="minor" y1="%.2f%%" y2="%.2[1]f%%" x2="100%%"/>`, 100-p.y.at(tick))
	}
	for _, tick := range p.x.ticks {
		p.printf(`<line x1="%.2f%%" x2="%.2[1]f%%" y2="100%%"/><text x="%.2[1]f%%" y="100%%" dy="18" text-anchor="middle">%s</text>`+"\n",
			p.x.at(tick), tickLabel(tick))
	}
	for _, tick := range p.y.ticks {
		p.printf(`<line y1="%.2f%%" y2="%.2[1]f%%" x2="100%%"/><text x="-8" y="%.2[1]f%%" dy="4" text-anchor="end">%s</text>`+"\n",
			100-p.y.at(tick), tickLabel(tick))
	}
	p.raw("</g>\n")
}

func (p plot) limit(l Limit) {
	at, shadedFirst := p.x.at(l.Value), l.Floor
	shade := source(`<rect x="%.2f%%" width="%.2f%%" height="100%%"/>`)
	line := source(`<line class="stroke" x1="%.2f%%" x2="%.2[1]f%%" y2="100%%"/>`)
	if l.OnY {
		at, shadedFirst = 100-p.y.at(l.Value), !l.Floor
		shade = `<rect y="%.2f%%" height="%.2f%%" width="100%%"/>`
		line = `<line class="stroke" y1="%.2f%%" y2="%.2[1]f%%" x2="100%%"/>`
	}
	p.raw(`<g class="limit">`)
	if shadedFirst {
		p.printf(shade, 0.0, at)
	} else {
		p.printf(shade, at, 100-at)
	}
	p.printf(line, at)
	p.raw("</g>\n")
}

func (p plot) line(s drawing) {
	if s.Style != Line && s.Style != Frontier {
		return
	}
	// A path cannot be given in percent, so it is drawn in a box of 100 by 100 that is stretched.
	p.printf(`<svg viewBox="0 0 100 100" preserveAspectRatio="none" class="%s"><path class="stroke" d="`, s.class())
	for i, point := range s.Points {
		step := source("L%.2f %.2f")
		if i == 0 {
			step = "M%.2f %.2f"
		} else if s.Style == Frontier {
			step = "H%.2fV%.2f"
		}
		x, y := p.place(point)
		p.printf(step, x, y)
	}
	p.raw("\"/></svg>\n")
}

func (p plot) dots(s drawing) {
	if s.Style == Frontier {
		return
	}
	p.printf("<g class=\"%s\">\n", s.class())
	for _, point := range s.Points {
		x, y := p.place(point)
		p.printf(`<svg x="%.2f%%" y="%.2f%%"><path class="dot" d="%s"><title>%s</title></path></svg>`+"\n",
			x, y, s.shape(), p.chart.hover(s, point))
	}
	p.raw("</g>\n")
}

// names writes the name of each marked point above it, or below if that place is taken.
func (p plot) names(series []drawing) {
	var taken [][2]float64
	for _, s := range series {
		if s.Style != Marked {
			continue
		}
		for _, point := range s.Points {
			x, y := p.place(point)
			anchor, dy := source("middle"), -13
			if x < 10 {
				anchor = "start"
			} else if x > 90 {
				anchor = "end"
			}
			for _, other := range taken {
				if math.Abs(x-other[0]) < 25 && math.Abs(y-other[1]) < 8 {
					dy = 22
				}
			}
			taken = append(taken, [2]float64{x, y})
			p.printf(`<text class="name" x="%.2f%%" y="%.2f%%" dy="%d" text-anchor="%s">%s</text>`+"\n", x, y, dy, anchor, s.Name)
		}
	}
}
