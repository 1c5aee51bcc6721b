package output

import (
	"cmp"
	"io"
	"slices"

	"neso/internal/perf"
	"neso/internal/report"
)

// WriteHTML writes run as a page that needs no other file.
func WriteHTML(w io.Writer, run *Run) error {
	// A search measures out of order, and the charts join their points.
	levels := slices.DeleteFunc(slices.Clone(run.Results), func(r perf.Result) bool { return r.Requests == 0 })
	slices.SortStableFunc(levels, func(a, b perf.Result) int {
		return cmp.Or(cmp.Compare(a.Concurrency, b.Concurrency), cmp.Compare(a.Rate, b.Rate))
	})
	tables := []report.Block{run.levels().block()}
	for _, t := range run.details() {
		tables = append(tables, t.block())
	}
	tables = append(tables, report.Details{Summary: "Every window", Blocks: []report.Block{run.windows().block()}})
	facts := report.Facts{{Name: "Requests", Value: run.Requests}}
	for _, note := range run.Notes {
		facts = append(facts, report.Fact{Name: "Note", Value: note})
	}
	return report.Page{
		Title:    "Performance of " + run.title(),
		Subtitle: run.URL + ", " + run.Started.Format("2 January 2006, 15:04 MST"),
		Blocks: append(run.summary(),
			report.Section{Title: "Under load", Blocks: run.charts(levels)},
			report.Section{Title: "Where the time goes", Blocks: []report.Block{timeBars(levels), memberBars(run.best())}},
			report.Section{Title: "Measurements", Blocks: tables},
			report.Section{Title: "What was sent", Blocks: []report.Block{facts}},
		),
		Footer: "Measured by neso perf " + run.NesoVersion + ".",
	}.Write(w)
}

func (t table) block() report.Block {
	block := report.Table{Title: t.title}
	for i, name := range t.header {
		block.Columns = append(block.Columns, report.Column{Title: name, Numeric: i == 0 || i != t.text})
	}
	for _, cells := range t.rows {
		block.Rows = append(block.Rows, report.Row{Cells: cells})
	}
	return block
}

func (run *Run) summary() (blocks []report.Block) {
	if run.Stopped != "" {
		blocks = append(blocks, report.Notice{Tone: report.Bad, Title: "The run ended early", Text: run.Stopped})
	}
	if best := run.best(); best == nil {
		blocks = append(blocks, report.Notice{Tone: report.Bad, Text: run.conclusion()})
	} else {
		blocks = append(blocks, report.Notice{Tone: report.Good, Text: run.conclusion()}, run.headline(best))
	}
	for _, doubt := range run.doubts() {
		blocks = append(blocks, report.Notice{Tone: report.Warning, Text: doubt})
	}
	return blocks
}

func (run *Run) headline(r *perf.Result) report.Figures {
	figures := report.Figures{
		{Label: "Throughput", Value: report.Number(r.Throughput), Unit: "infer/s", Note: "at " + r.String()},
		{Label: "Median latency", Value: report.Number(r.Latency.P50), Unit: "ms"},
		{Label: "p99 latency", Value: report.Number(r.Latency.P99), Unit: "ms", Note: "of " + report.Count(r.Requests) + " requests"},
	}
	if t := r.Tokens; t != nil {
		figures = append(figures, report.Figure{Label: "Output", Value: report.Number(t.OutputPerSecond), Unit: "tokens/s"})
		if t.FirstToken != nil {
			figures = append(figures, report.Figure{Label: "Median time to first token", Value: report.Number(t.FirstToken.P50), Unit: "ms"})
		}
	} else if r.Server != nil {
		figures = append(figures, report.Figure{Label: "Mean batch size", Value: report.Number(r.Server.MeanBatchSize)})
	}
	return figures
}

// A reading takes one figure from a level. It reports false if the level lacks it.
type reading func(*perf.Result) (float64, bool)

func line(name string, levels []perf.Result, x, y reading) report.Series {
	series := report.Series{Name: name, Style: report.Line}
	for i := range levels {
		across, hasX := x(&levels[i])
		if up, hasY := y(&levels[i]); hasX && hasY {
			series.Points = append(series.Points, report.Point{X: across, Y: up, Title: levels[i].String()})
		}
	}
	return series
}

// percentiles draws the median and the tail of a distribution, which a level may lack.
func percentiles(levels []perf.Result, x reading, of func(*perf.Result) *perf.Distribution) []report.Series {
	at := func(pick func(*perf.Distribution) float64) reading {
		return func(r *perf.Result) (float64, bool) {
			if d := of(r); d != nil {
				return pick(d), true
			}
			return 0, false
		}
	}
	return []report.Series{
		line("p50", levels, x, at(func(d *perf.Distribution) float64 { return d.P50 })),
		line("p99", levels, x, at(func(d *perf.Distribution) float64 { return d.P99 })),
	}
}

// charts needs two levels. For one, it shows the spread of its latencies.
func (run *Run) charts(levels []perf.Result) []report.Block {
	if len(levels) == 1 {
		return []report.Block{latencyBars(&levels[0].Latency)}
	}
	throughput := func(r *perf.Result) (float64, bool) { return r.Throughput, true }
	load := func(r *perf.Result) (float64, bool) { return r.Rate + float64(r.Concurrency), true }
	loadAxis, throughputAxis := report.Axis{Label: run.levelName()}, report.Axis{Label: "Throughput", Unit: "infer/s"}

	latency := report.Chart{
		Title: "Latency against throughput", X: throughputAxis, Y: report.Axis{Label: "Latency", Unit: "ms"},
		Series: percentiles(levels, throughput, func(r *perf.Result) *perf.Distribution { return &r.Latency }),
	}
	if run.LatencyLimitMS > 0 {
		latency.Limits = []report.Limit{{Label: "limit on " + run.judged(), Value: run.LatencyLimitMS, OnY: true}}
		if run.Percentile != 50 && run.Percentile != 99 {
			judged := func(r *perf.Result) (float64, bool) { return r.JudgedLatencyMS, true }
			latency.Series = append(latency.Series, line(run.judged(), levels, throughput, judged))
		}
	}
	tokenTimes := func(title string, pick func(*perf.Tokens) *perf.Distribution) report.Chart {
		return report.Chart{Title: title, X: loadAxis, Y: report.Axis{Label: "Time", Unit: "ms"}, Series: percentiles(levels, load, func(r *perf.Result) *perf.Distribution {
			return pick(cmp.Or(r.Tokens, &perf.Tokens{}))
		})}
	}
	return []report.Block{report.Grid{
		latency,
		report.Chart{Title: "Throughput against load", X: loadAxis, Y: throughputAxis, Series: []report.Series{line("throughput", levels, load, throughput)}},
		tokenTimes("Time to first token", func(t *perf.Tokens) *perf.Distribution { return t.FirstToken }),
		tokenTimes("Time between tokens", func(t *perf.Tokens) *perf.Distribution { return t.BetweenTokens }),
	}}
}

func latencyBars(d *perf.Distribution) report.Bars {
	bars := report.Bars{Title: "Latency", Unit: "ms"}
	values := []float64{d.Min, d.P50, d.P90, d.P95, d.P99, d.Max}
	for i, label := range []string{"min", "p50", "p90", "p95", "p99", "max"} {
		bars.Bars = append(bars.Bars, report.Bar{Label: label, Values: values[i : i+1]})
	}
	return bars
}

// waitAndWork takes in the members' times, as a server may count their queues as the caller's
// computing, or not at all.
func waitAndWork(s *perf.ServerSplit) (queue, compute float64) {
	for i := range s.Members {
		calls := float64(s.Members[i].Requests) / float64(max(s.Requests, 1))
		wait, work := waitAndWork(&s.Members[i])
		queue, compute = queue+calls*wait, compute+calls*work
	}
	return s.QueueMS + queue, max(s.ComputeMS()-queue, compute)
}

// phases are a request's times in a model. Those of an ensemble's steps may overlap, and are then
// scaled to fit its total.
func phases(s *perf.ServerSplit) []float64 {
	queue, compute := waitAndWork(s)
	if sum := queue + compute; sum > s.TotalMS {
		return []float64{queue * s.TotalMS / sum, compute * s.TotalMS / sum, 0}
	}
	return []float64{queue, compute, s.TotalMS - queue - compute}
}

func timeBars(levels []perf.Result) report.Bars {
	bars := report.Bars{Title: "A request's mean latency", Unit: "ms", Parts: []string{"queue", "compute", "rest of the server", "network and client"}}
	for i := range levels {
		if r := &levels[i]; r.Server != nil {
			bars.Bars = append(bars.Bars, report.Bar{Label: r.String(), Values: append(phases(r.Server), r.Latency.Mean-r.Server.TotalMS)})
		}
	}
	return bars
}

func memberBars(r *perf.Result) report.Block {
	if r == nil || r.Server == nil {
		return nil
	}
	bars := report.Bars{Title: "The members, at " + r.String(), Unit: "ms", Parts: []string{"queue", "compute", "rest of the server"}}
	for i := range r.Server.Members {
		member := &r.Server.Members[i]
		bars.Bars = append(bars.Bars, report.Bar{Label: member.Model, Values: phases(member)})
	}
	return bars
}
