package page

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"neso/internal/report"
	"neso/internal/tune/result"
)

func (p page) tradeOff() report.Block {
	x, y := p.latency(), p.throughput()
	chart := p.chart(x, y)
	chart.Tall = true
	var points []report.Point
	for _, t := range p.Trials {
		if x.value(&t) > 0 && y.value(&t) > 0 {
			points = append(points, point(&t, x, y))
		}
	}
	if steps := frontier(points); len(steps) > 1 {
		chart.Series = slices.Insert(chart.Series, 1, report.Series{Name: "Frontier", Style: report.Frontier, Points: steps})
	}
	intro := "Each point is a trial, and better ones lie up and to the left. The frontier is the most throughput found within each latency."
	if len(p.finalists()) > 0 {
		intro += " The large points are the final measurements."
	}
	return report.Section{Title: "Throughput against latency", Intro: intro, Blocks: []report.Block{chart}}
}

// frontier returns the points that no other beats on both X, which should be low, and Y.
func frontier(points []report.Point) []report.Point {
	slices.SortFunc(points, func(a, b report.Point) int { return cmp.Or(cmp.Compare(a.X, b.X), cmp.Compare(b.Y, a.Y)) })
	var best []report.Point
	for _, next := range points {
		if len(best) == 0 || next.Y > best[len(best)-1].Y {
			best = append(best, next)
		}
	}
	return best
}

func (p page) resources() report.Block {
	var charts report.Grid
	for _, cost := range p.costs() {
		chart := p.chart(p.throughput(), cost)
		chart.Title = cost.title
		charts = append(charts, chart)
	}
	return report.Section{Title: "What the throughput costs", Blocks: []report.Block{charts}}
}

// chart plots every trial, and the finalists over them.
func (p page) chart(x, y metric) report.Chart {
	misses := report.Series{Name: "Misses the goal", Style: report.Faint}
	meets := report.Series{Name: "Meets the goal"}
	original := report.Series{Name: "Original"}
	for _, t := range p.Trials {
		series := &misses
		if t.Original {
			series = &original
		} else if p.Goal.Meets(t.Measurement) {
			series = &meets
		}
		series.Points = append(series.Points, point(&t, x, y))
	}
	chart := report.Chart{
		X: x.axis(), Y: y.axis(),
		Series: []report.Series{misses, meets, original},
		Limits: append(x.limits(false), y.limits(true)...),
	}
	for _, f := range p.finalists() {
		final := point(f.Trial, x, y)
		final.Title = f.name + ", measured again\n" + final.Title
		chart.Series = append(chart.Series, report.Series{Name: f.name, Style: report.Marked, Points: []report.Point{final}})
	}
	return chart
}

func point(t *result.Trial, x, y metric) report.Point {
	title := fmt.Sprintf("Trial %d, concurrency %d\n%v\n%s", t.Number, t.Concurrency, t, t.Reason)
	return report.Point{X: x.value(t), Y: y.value(t), Title: strings.TrimSpace(title)}
}
