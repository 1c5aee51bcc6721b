// Package page shows the record of a run of neso tune as an HTML report.
package page

import (
	"fmt"
	"io"
	"strings"
	"time"

	"neso/internal/report"
	"neso/internal/tune/result"
)

const mebibyte = 1 << 20

type page struct{ *result.Run }

// Write writes the report of a run, finished or not.
func Write(w io.Writer, run *result.Run) error {
	p := page{run}
	return report.Page{
		Title:    "Tuning " + strings.Join(run.Models, ", "),
		Subtitle: p.goal(),
		Blocks: []report.Block{
			p.verdict(), p.figures(), p.notes(),
			p.tradeOff(), p.changes(), p.sideBySide(), p.resources(),
			p.formats(), p.trials(), p.method(),
		},
		Footer: "Written by neso tune " + run.Neso,
	}.Write(w)
}

// goal reads "Goal: the highest throughput, with p99 latency at most 50 ms."
func (p page) goal() string {
	objective := map[result.Objective]string{
		result.Throughput: "the highest throughput",
		result.Latency:    "the lowest " + p.latency().name,
		result.Memory:     "the least memory",
		result.Power:      "the least power",
	}[p.Goal.Objective]
	var limits []string
	for _, m := range p.metrics() {
		if m.limit > 0 {
			limits = append(limits, m.name+" "+m.bound())
		}
	}
	if len(limits) > 0 {
		objective += ", with " + strings.Join(limits, " and ")
	}
	return "Goal: " + objective + "."
}

func (p page) notes() report.Block {
	return report.Notice{Text: strings.Join(p.Notes, "\n")}
}

func (p page) changes() report.Block {
	section := report.Section{Title: "What changes"}
	if p.Outcome == result.Impossible {
		section.Title = "What changes in the nearest"
	}
	for _, change := range p.Changes {
		section.Blocks = append(section.Blocks, report.Diff{Title: change.Model + "/config.pbtxt", Unified: change.Diff})
	}
	return section
}

func (p page) method() report.Block {
	power := p.Machine.PowerSource
	if power == "" {
		power = "not measured: neither NVML nor RAPL reports it here"
	}
	return report.Section{Title: "Machine and method", Blocks: []report.Block{
		report.Facts{
			{Name: "Processor", Value: strings.TrimPrefix(p.Machine.CPU+", "+result.Counted(p.Machine.Threads, "thread"), ", ")},
			{Name: "Memory", Value: report.Number(float64(p.Machine.MemoryBytes)/(1<<30)) + " GiB"},
			{Name: "GPUs", Value: strings.Join(p.Machine.GPUs, ", ")},
			{Name: "Power", Value: power},
			{Name: "Repository", Value: p.Repository},
			{Name: "Started", Value: p.Started.Format("2006-01-02 15:04 MST")},
			{Name: "Time", Value: fmt.Sprintf("%v of a budget of %v", rounded(p.Seconds), rounded(p.Goal.TimeBudgetSeconds))},
		},
		report.Paragraph("Each trial ran a real server on a copy of the models, and kept a fixed number of requests " +
			"in flight: its concurrency. The load came from the same machine. " +
			"Throughput counts inferences over all models under load, and latency is that of the slowest of them. " +
			"Memory is the peak proportional set size of the server and its workers, and CPU use is theirs too. " +
			"Power is the whole machine's."),
		report.Paragraph("The figures hold for this machine and these inputs. On other hardware, tune again."),
	}}
}

func rounded(seconds float64) time.Duration {
	return time.Duration(seconds * float64(time.Second)).Round(time.Second)
}
