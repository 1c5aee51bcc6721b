package page

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"neso/internal/report"
	"neso/internal/tune/result"
)

// A setting is one thing that the search chooses for a model.
type setting struct {
	report.Column
	of func(result.Settings) string
}

func (p page) settings() []setting {
	searched := slices.ContainsFunc(p.Variants, func(v result.Variant) bool { return v.Rejected == "" })
	return []setting{
		{report.Column{Title: "Format"}, func(s result.Settings) string {
			if s.Variant == "" && searched {
				return "original"
			}
			return s.Variant
		}},
		{report.Column{Title: "Batch", Numeric: true}, func(s result.Settings) string {
			if !s.DynamicBatching {
				return "off"
			}
			return report.Count(s.MaxBatchSize)
		}},
		{report.Column{Title: "Queue delay", Unit: "µs", Numeric: true}, func(s result.Settings) string {
			if !s.DynamicBatching {
				return "–"
			}
			return report.Count(s.QueueDelayUS)
		}},
		{report.Column{Title: "Instances", Numeric: true}, func(s result.Settings) string {
			return report.Count(s.Instances)
		}},
		{report.Column{Title: "Threads", Numeric: true}, func(s result.Settings) string {
			if s.Threads == 0 {
				return "auto"
			}
			return report.Count(s.Threads)
		}},
	}
}

func (s setting) forModel(t *result.Trial, model string) string {
	for _, settings := range t.Settings {
		if settings.Model == model {
			return s.of(settings)
		}
	}
	return ""
}

// forAll has a line for each model.
func (s setting) forAll(t *result.Trial) string {
	var lines []string
	for _, settings := range t.Settings {
		lines = append(lines, s.of(settings))
	}
	return strings.TrimRight(strings.Join(lines, "\n"), "\n")
}

// tunedModels differ from those under load if one of these is an ensemble.
func (p page) tunedModels() []string {
	var models []string
	for _, t := range p.Trials {
		for _, s := range t.Settings {
			if !slices.Contains(models, s.Model) {
				models = append(models, s.Model)
			}
		}
	}
	return models
}

// A trialColumn is a column of the table of trials.
type trialColumn struct {
	report.Column
	of func(*result.Trial) string
}

// trialColumns begin with the results, which a narrow page then shows without scrolling.
func (p page) trialColumns() []trialColumn {
	columns := []trialColumn{
		{p.throughput().column(), p.throughput().cell},
		{p.latency().column(), p.latency().cell},
		{report.Column{Title: "Concurrency", Numeric: true}, func(t *result.Trial) string { return report.Count(t.Concurrency) }},
	}
	if len(p.Models) > 1 || !slices.Equal(p.tunedModels(), p.Models) {
		model := setting{report.Column{Title: "Model"}, func(s result.Settings) string { return s.Model }}
		columns = append(columns, trialColumn{model.Column, model.forAll})
	}
	for _, s := range p.settings() {
		columns = append(columns, trialColumn{s.Column, s.forAll})
	}
	for _, cost := range p.costs() {
		columns = append(columns, trialColumn{cost.column(), cost.cell})
	}
	return columns
}

func (p page) trials() report.Block {
	table := report.Table{Columns: []report.Column{{Title: "Trial", Numeric: true}, {Title: "Result"}}}
	columns := p.trialColumns()
	for _, c := range columns {
		table.Columns = append(table.Columns, c.Column)
	}
	var failed int
	for _, t := range p.Trials {
		word, tone := p.standing(&t)
		cells := []string{strconv.Itoa(t.Number), word}
		for _, c := range columns {
			cells = append(cells, c.of(&t))
		}
		table.Rows = append(table.Rows, report.Row{Cells: cells, Tone: tone, Note: t.Error})
		if t.Measurement == nil {
			failed++
		}
	}
	intro := result.Counted(len(p.Trials), "trial") + ", in the order run."
	if failed > 0 {
		intro += fmt.Sprintf(" %d failed.", failed)
	}
	return report.Section{Title: "Every trial", Intro: intro, Blocks: []report.Block{table}}
}

// standing says in a word or two how a trial did.
func (p page) standing(t *result.Trial) (string, report.Tone) {
	word, tone := "meets", report.Plain
	switch {
	case t.Measurement == nil:
		word, tone = "failed", report.Bad
	case p.Winner != nil && t.Number == p.Winner.Number && p.Outcome == result.Impossible:
		word, tone = "nearest", report.Warning
	case p.Winner != nil && t.Number == p.Winner.Number:
		word, tone = "winner", report.Good
	case p.Rejected != nil && t.Number == p.Rejected.Number:
		word, tone = "rejected", report.Warning
	case !p.Goal.Meets(t.Measurement):
		word, tone = "misses", report.Muted
	}
	if t.Original {
		word += ", original"
	}
	return word, tone
}

func (p page) formats() report.Block {
	table := report.Table{Columns: []report.Column{
		{Title: "Model"},
		{Title: "Format"},
		{Title: "Result"},
		{Title: "Deviation", Numeric: true},
		{Title: "Tolerance", Numeric: true},
		{Title: "Mismatches", Unit: "%", Numeric: true},
		{Title: "Checked on"},
	}}
	for _, v := range p.Variants {
		row := report.Row{Cells: []string{v.Model, v.Name, v.Status}, Note: v.Rejected}
		if v.Lossy {
			row.Cells[1] += " (lossy)"
		}
		if v.Rejected != "" {
			row.Tone = report.Muted
		} else if p.wins(v) {
			row.Cells[2], row.Tone = "chosen", report.Good
		}
		// The others were never compared, which is not a deviation of zero.
		if v.Status == "kept" || v.Status == "rejected" {
			row.Cells = append(row.Cells,
				fmt.Sprintf("%.3g", v.Deviation), fmt.Sprintf("%.3g", v.Tolerance), positive(100*v.Mismatches), v.Checked)
		}
		table.Rows = append(table.Rows, row)
	}
	return report.Section{
		Title: "Formats", Intro: "A format is kept for the search only if its outputs stay within the tolerance of the original's.",
		Blocks: []report.Block{table},
	}
}

func (p page) wins(v result.Variant) bool {
	return p.Winner != nil && slices.ContainsFunc(p.Winner.Settings, func(s result.Settings) bool {
		return s.Model == v.Model && s.Variant == v.Name
	})
}
