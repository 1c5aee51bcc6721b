package report

import (
	"slices"
	"strings"
)

// A Chart plots series of points against two axes.
//
// Its SVG places everything in percent and has no viewBox, so the plot stretches with the page
// while text and markers keep their size.
type Chart struct {
	Title  string
	X, Y   Axis
	Series []Series // later ones are drawn over earlier ones
	Limits []Limit
	Tall   bool // for a page's main chart
}

// A Style is how a series is drawn.
type Style int

// The styles. Each series that has a colour also has a shape of its own.
const (
	Dots     Style = iota
	Line           // dots, joined in the order given
	Faint          // hollow grey dots, for points that matter less
	Frontier       // a staircase through points ordered by X, with no dots
	Marked         // large dots, named on the plot
)

// A Series has an entry in the legend, unless it has no name or no points.
type Series struct {
	Name   string
	Style  Style
	Points []Point
}

// A Point is left out if it is not finite.
type Point struct {
	X, Y  float64
	Title string // shown on hover, above the values
}

// A Limit is a dashed line, such as a budget. The side beyond it is shaded.
type Limit struct {
	Label string
	Value float64
	OnY   bool // it limits Y, not X
	Floor bool // values should be above it, not below
}

func (c Chart) render(m *markup) {
	series, limits := c.plottable()
	if len(series) == 0 {
		return
	}
	p := newPlot(m, c, series, limits)
	class := source("chart")
	if c.Tall {
		class = "chart tall"
	}
	m.printf("<figure class=\"%s\">\n", class)
	m.optional("<figcaption>%s</figcaption>\n", c.Title)
	looks := assignLooks(series)
	legend(m, series, looks, limits)
	m.printf("<div class=\"axis\">%s</div>\n", p.y.title(c.Y))
	m.printf("<div class=\"plot\"><svg role=\"img\" aria-label=\"%s against %s\">\n", c.Y.Label, c.X.Label)
	for _, limit := range limits {
		p.limit(limit)
	}
	p.grid()
	for i, s := range series {
		p.line(s, looks[i])
		p.dots(s, looks[i])
	}
	p.names(series)
	m.printf("</svg></div>\n<div class=\"axis x\">%s</div>\n</figure>\n", p.x.title(c.X))
}

// plottable returns the series and limits that have something to draw.
func (c Chart) plottable() ([]Series, []Limit) {
	var series []Series
	for _, s := range c.Series {
		s.Points = slices.DeleteFunc(slices.Clone(s.Points), func(p Point) bool {
			return !plottable(p.X) || !plottable(p.Y)
		})
		if len(s.Points) > 0 {
			series = append(series, s)
		}
	}
	return series, slices.DeleteFunc(slices.Clone(c.Limits), func(l Limit) bool { return !plottable(l.Value) })
}

// colours is how many the style sheet defines, as c0 and up.
const colours = 7

// A look indexes the colours and the shapes.
type look int

func assignLooks(series []Series) []look {
	looks := make([]look, len(series))
	var next look
	for i, s := range series {
		if s.Style != Faint && s.Style != Frontier {
			looks[i] = next
			next++
		}
	}
	return looks
}

func (l look) class(m *markup, style Style) {
	m.printf(`class="%s c%d"`, [...]source{"dots", "line", "faint", "frontier", "marked"}[style], l%colours)
}

// shape is a path around the origin: a circle, square, diamond, or triangle pointing up or down.
func (l look) shape() source {
	shapes := [...]source{
		"M-4 0a4 4 0 108 0a4 4 0 10-8 0", "M-3.6-3.6h7.2v7.2h-7.2z", "M0-5 5 0 0 5-5 0z",
		"M0-5 4.8 3.6h-9.6z", "M0 5 4.8-3.6h-9.6z",
	}
	return shapes[int(l)%len(shapes)]
}

func legend(m *markup, series []Series, looks []look, limits []Limit) {
	if len(series)+len(limits) < 2 {
		return
	}
	const entry, stroke = `<li><svg viewBox="-10 -8 20 16" aria-hidden="true"><g `, `<path class="stroke" d="M-10 0h20"/>`
	m.raw("<ul class=\"legend\">\n")
	for i, s := range series {
		if s.Name == "" {
			continue
		}
		m.raw(entry)
		looks[i].class(m, s.Style)
		m.raw(">")
		if s.Style == Line || s.Style == Frontier {
			m.raw(stroke)
		}
		if s.Style != Frontier {
			m.printf(`<path class="dot" d="%s"/>`, looks[i].shape())
		}
		m.printf("</g></svg>%s</li>\n", s.Name)
	}
	for _, limit := range limits {
		m.optional(entry+`class="limit">`+stroke+"</g></svg>%s</li>\n", limit.Label)
	}
	m.raw("</ul>\n")
}

func (c Chart) hover(s Series, p Point) string {
	title := p.Title
	if title == "" {
		title = s.Name
	}
	return strings.TrimSpace(title + "\n" + c.X.Label + ": " + withUnit(p.X, c.X.Unit) +
		"\n" + c.Y.Label + ": " + withUnit(p.Y, c.Y.Unit))
}
