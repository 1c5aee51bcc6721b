package page

import (
	"neso/internal/report"
	"neso/internal/tune/result"
)

func (p page) verdict() report.Block {
	notice := report.Notice{Text: p.Summary}
	switch p.Outcome {
	case result.Improved:
		notice.Tone, notice.Title = report.Good, "Found a better configuration"
	case result.Unchanged:
		notice.Title = "Keep the original configuration"
	case result.Impossible:
		notice.Tone, notice.Title = report.Bad, "No configuration met the goal"
	default:
		notice.Tone, notice.Title = report.Warning, "The run did not finish"
		if notice.Text == "" {
			notice.Text = "It stopped after " + result.Counted(len(p.Trials), "trial") + ", and has no winner. Run the same command again to resume."
		}
	}
	return notice
}

// A finalist is a configuration that was measured again at the end.
type finalist struct {
	name string
	*result.Trial
}

// finalists are the original, if it has a final measurement, and then its challengers.
func (p page) finalists() []finalist {
	var finalists []finalist
	for _, f := range []finalist{{"Original", p.Original}, {p.winnerName(), p.Winner}, {"Rejected", p.Rejected}} {
		if f.Trial != nil {
			finalists = append(finalists, f)
		}
	}
	return finalists
}

func (p page) winnerName() string {
	if p.Outcome == result.Impossible {
		return "Nearest"
	}
	return "Winner"
}

// figures are those of the configuration to use.
func (p page) figures() report.Block {
	best := p.Winner
	if best == nil {
		best = p.Original
	}
	var figures report.Figures
	for _, m := range p.metrics() {
		figure := report.Figure{Label: m.title, Value: m.cell(best), Unit: m.unit}
		if figure.Value == "" {
			continue
		}
		if was := m.cell(p.Original); m.missedBy(best) {
			figure.Tone, figure.Note = report.Bad, "should be "+m.bound()
		} else if best != p.Original && was != "" {
			figure.Note = change(m.value(p.Original), m.value(best)) + ", from " + was
		}
		figures = append(figures, figure)
	}
	return figures
}
