package page

import (
	"slices"
	"strings"

	"neso/internal/report"
	"neso/internal/tune/result"
)

func (p page) sideBySide() report.Block {
	if len(p.finalists()) == 0 {
		return nil
	}
	section := report.Section{
		Title: "Side by side", Intro: "Measured again after the search, in turns, each at its best load. The figures are those of the median turn.",
		Blocks: []report.Block{report.Grid{p.finalMeasurements(), p.finalSettings()}},
	}
	if len(p.finalists()) == 1 {
		section.Title, section.Intro = "Final measurement", "Measured again after the search, at its best load."
	}
	if p.Rejected != nil {
		section.Intro += " The rejected configuration won the search, but its lead did not hold."
	}
	for _, f := range p.finalists() {
		if f.Error != "" {
			section.Blocks = append(section.Blocks, report.Notice{Tone: report.Bad, Text: f.name + ": " + f.Error})
		}
	}
	section.Blocks = append(section.Blocks, p.timeInServer(), p.eachModel())
	return section
}

// finalTable has a column of names and one for each finalist.
func (p page) finalTable(first string) report.Table {
	table := report.Table{Columns: []report.Column{{Title: first}}}
	for _, f := range p.finalists() {
		table.Columns = append(table.Columns, report.Column{Title: f.name, Numeric: true})
	}
	return table
}

// finalRow returns no row if no finalist has the value.
func (p page) finalRow(name string, cell func(*result.Trial) string, more ...string) []report.Row {
	var cells []string
	for _, f := range p.finalists() {
		cells = append(cells, cell(f.Trial))
	}
	if strings.Join(cells, "") == "" {
		return nil
	}
	return []report.Row{{Cells: append(append([]string{name}, cells...), more...)}}
}

func (p page) finalMeasurements() report.Block {
	table := p.finalTable("Measurement")
	table.Columns = append(table.Columns, report.Column{Title: "Change", Numeric: true})
	metrics := []metric{p.throughput(), p.latencyAt(50), p.latencyAt(90), p.latencyAt(95), p.latencyAt(99)}
	for _, m := range append(metrics, p.costs()...) {
		table.Rows = append(table.Rows, p.finalRow(m.title+" ("+m.unit+")", m.cell, change(m.value(p.Original), m.value(p.Winner)))...)
	}
	table.Rows = append(table.Rows, p.finalRow("Requests measured", func(t *result.Trial) string {
		if t.Measurement == nil {
			return ""
		}
		return report.Count(t.Measurement.Requests)
	})...)
	return table
}

func (p page) finalSettings() report.Block {
	table := p.finalTable("Setting")
	table.Rows = p.finalRow("Concurrency", func(t *result.Trial) string { return report.Count(t.Concurrency) })
	models := p.tunedModels()
	for _, model := range models {
		if len(models) > 1 {
			table.Rows = append(table.Rows, report.Row{Cells: []string{model}, Heading: true})
		}
		if len(p.Models) > 1 && slices.Contains(p.Models, model) {
			table.Rows = append(table.Rows, p.finalRow("Concurrency", func(t *result.Trial) string { return report.Count(t.Load[model]) })...)
		}
		for _, s := range p.settings() {
			name := s.Title
			if s.Unit != "" {
				name += " (" + s.Unit + ")"
			}
			table.Rows = append(table.Rows, p.finalRow(name, func(t *result.Trial) string { return s.forModel(t, model) })...)
		}
	}
	return table
}

// A share is one model's part in a finalist's measurement.
type share struct {
	finalist string
	result.ModelMeasurement
}

// shares has the finalists' shares of the first model, then those of the second, and so on.
func (p page) shares() [][]share {
	var shares [][]share
	index := map[string]int{}
	for _, f := range p.finalists() {
		if f.Measurement == nil {
			continue
		}
		for _, m := range f.Measurement.Models {
			if _, seen := index[m.Model]; !seen {
				index[m.Model], shares = len(shares), append(shares, nil)
			}
			shares[index[m.Model]] = append(shares[index[m.Model]], share{f.name, m})
		}
	}
	return shares
}

func (p page) timeInServer() report.Block {
	bars := report.Bars{Title: "A request's mean time in the server", Unit: "ms", Parts: []string{"Queue", "Compute"}}
	models := p.shares()
	for _, shares := range models {
		for _, s := range shares {
			label := s.finalist
			if len(models) > 1 {
				label = s.Model + ", " + strings.ToLower(label)
			}
			if s.QueueMS+s.ComputeMS > 0 {
				bars.Bars = append(bars.Bars, report.Bar{Label: label, Values: []float64{s.QueueMS, s.ComputeMS}})
			}
		}
	}
	return bars
}

func (p page) eachModel() report.Block {
	table := report.Table{Columns: []report.Column{
		{Title: "Model"},
		{Title: "Configuration"},
		p.throughput().column(),
		p.latency().column(),
		{Title: "Queue", Unit: "ms", Numeric: true},
		{Title: "Compute", Unit: "ms", Numeric: true},
		{Title: "Mean batch", Numeric: true},
	}}
	for _, shares := range p.shares() {
		for _, s := range shares {
			var latency string
			if s.Latency != nil {
				latency = positive(s.Latency.At(p.Goal.Percentile))
			}
			table.Rows = append(table.Rows, report.Row{Cells: []string{
				s.Model, s.finalist, positive(s.Throughput), latency, positive(s.QueueMS), positive(s.ComputeMS), positive(s.MeanBatch),
			}})
		}
	}
	return table
}
