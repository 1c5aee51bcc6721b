package report

import (
	"slices"
	"strconv"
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
	Marked         // large dots, named on the plot and not in the legend
)

// A Series has an entry in the legend, unless it has no name or no points. Series of the same
// name share that entry, and their colour.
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
	series := c.drawn()
	limits := slices.DeleteFunc(slices.Clone(c.Limits), func(l Limit) bool { return !plottable(l.Value) })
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
	legend(m, series, limits)
	m.printf("<div class=\"axis\">%s</div>\n", p.y.title(c.Y))
	m.printf("<div class=\"plot\"><svg role=\"img\" aria-label=\"%s against %s\">\n", c.Y.Label, c.X.Label)
	for _, limit := range limits {
		p.limit(limit)
	}
	p.grid()
	for _, s := range series {
		p.line(s)
		p.dots(s)
	}
	p.names(series)
	m.printf("</svg></div>\n<div class=\"axis x\">%s</div>\n</figure>\n", p.x.title(c.X))
}

// colours is how many the style sheet defines, as c0 and up.
const colours = 7

// A drawing is a series with only the points that can be drawn.
type drawing struct {
	Series
	look int // indexes the colours and the shapes
}

// drawn leaves out empty series. They still use up a look, so that charts of the same series match.
func (c Chart) drawn() []drawing {
	var drawings []drawing
	var names []string // by look
	for _, s := range c.Series {
		look := 0
		if s.Style != Faint && s.Style != Frontier {
			if look = slices.Index(names, s.Name); look < 0 || s.Name == "" {
				look, names = len(names), append(names, s.Name)
			}
		}
		s.Points = slices.DeleteFunc(slices.Clone(s.Points), func(p Point) bool {
			return !plottable(p.X) || !plottable(p.Y)
		})
		if len(s.Points) > 0 {
			drawings = append(drawings, drawing{s, look})
		}
	}
	return drawings
}

func (d drawing) class() source {
	style := [...]source{"dots", "line", "faint", "frontier", "marked"}[d.Style]
	return style + " c" + source(strconv.Itoa(d.look%colours))
}

// shape is a path around the origin: a circle, square, diamond, or triangle pointing up or down.
func (d drawing) shape() source {
	shapes := [...]source{
		"M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0", "M-3.6-3.6h7.2v7.2h-7.2z", "M0-5 5 0 0 5-5 0z",
		"M0-5 4.8 3.6h-9.6z", "M0 5 4.8-3.6h-9.6z",
	}
	return shapes[d.look%len(shapes)]
}

func legend(m *markup, series []drawing, limits []Limit) {
	if len(series)+len(limits) < 2 {
		return
	}
	const entry, stroke = `<li><svg viewBox="-10 -8 20 16" aria-hidden="true"><g class="%s">`, `<path class="stroke" d="M-10 0h20"/>`
	m.raw("<ul class=\"legend\">\n")
	for i, s := range series {
		if s.Name == "" || s.Style == Marked || slices.ContainsFunc(series[:i], func(d drawing) bool { return d.Name == s.Name }) {
			continue
		}
		m.printf(entry, s.class())
		if s.Style == Line || s.Style == Frontier {
			m.raw(stroke)
		}
		if s.Style != Frontier {
			m.printf(`<path class="dot" d="%s"/>`, s.shape())
		}
		m.printf("</g></svg>%s</li>\n", s.Name)
	}
	for _, limit := range limits {
		if limit.Label != "" {
			m.printf(entry+stroke+"</g></svg>%s</li>\n", "limit", limit.Label)
		}
	}
	m.raw("</ul>\n")
}

func (c Chart) hover(s drawing, p Point) string {
	title := p.Title
	if title == "" {
		title = s.Name
	}
	return strings.TrimSpace(title + "\n" + c.X.Label + ": " + withUnit(p.X, c.X.Unit) +
		"\n" + c.Y.Label + ": " + withUnit(p.Y, c.Y.Unit))
}
