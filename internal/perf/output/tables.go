package output

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"neso/internal/perf"
	"neso/internal/report"
)

// A table is what the terminal and the page both show.
type table struct {
	title  string
	header []string
	// text is the index of the column of words, if it is not 0. The others hold numbers.
	text int
	rows [][]string
}

const absent = "-"

func figures(xs ...float64) []string {
	cells := make([]string, len(xs))
	for i, x := range xs {
		cells[i] = report.Number(x)
	}
	return cells
}

func (run *Run) openLoop() bool { return len(run.Results) > 0 && run.Results[0].Rate != 0 }

func (run *Run) levelName() string {
	if run.openLoop() {
		return "Request rate"
	}
	return "Concurrency"
}

func level(r *perf.Result) string {
	if r.Rate != 0 {
		rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.6g", r.Rate), 64) // steps add up inexactly
		return strconv.FormatFloat(rounded, 'f', -1, 64)
	}
	return strconv.Itoa(r.Concurrency)
}

// timed says whether r has latencies, which failed requests do not give.
func timed(r *perf.Result) bool { return r.Requests+r.Unanswered > 0 }

// levels has columns that depend on no result, so that its rows can be printed as they come.
func (run *Run) levels() table {
	t := table{title: "Throughput, and latency in ms", header: []string{run.levelName(), "Infer/s", "Mean", "p50", "p90", "p95", "p99", "Max"}}
	if run.hasOwnPercentile() {
		t.header = append(t.header, run.judged())
	}
	t.header = append(t.header, "Errors", "Verdict")
	t.text = len(t.header) - 1
	for i := range run.Results {
		r := &run.Results[i]
		latencies := figures(r.Latency.Mean, r.Latency.P50, r.Latency.P90, r.Latency.P95, r.Latency.P99, r.Latency.Max)
		if run.hasOwnPercentile() {
			latencies = append(latencies, report.Number(r.JudgedLatencyMS))
		}
		if !timed(r) {
			latencies = slices.Repeat([]string{absent}, len(latencies))
		}
		t.rows = append(t.rows, slices.Concat([]string{level(r), report.Number(r.Throughput)}, latencies, []string{report.Count(r.Errors), run.verdict(r)}))
	}
	return t
}

// details are the tables that the results have figures for.
func (run *Run) details() (tables []table) {
	add := func(t table, rows func(*perf.Result) [][]string) {
		t.header = slices.Insert(t.header, 0, run.levelName())
		for i := range run.Results {
			for _, row := range rows(&run.Results[i]) {
				t.rows = append(t.rows, slices.Insert(row, 0, level(&run.Results[i])))
			}
		}
		if len(t.rows) > 0 {
			tables = append(tables, t)
		}
	}
	add(table{title: "Tokens", header: []string{"Output/s", "Prompt/s", "Mean prompt", "Mean cached", "Mean output", "Counts"}, text: 6}, tokenRows)
	add(table{title: "Token times in ms", header: []string{"Time", "Mean", "p50", "p90", "p99", "Max"}, text: 1}, tokenTimeRows)
	add(table{title: "Streams, and the first response in ms", header: []string{"Responses/s", "Mean", "p50", "p90", "p99", "Max"}}, streamRows)
	add(table{title: "Requests within the limits", header: []string{"Goodput/s", "Share"}}, goodputRows)
	add(table{title: "In the server, in ms a request", header: []string{"Model", "Requests", "Mean batch", "Queue", "Input", "Infer", "Output", "Total"}, text: 1},
		func(r *perf.Result) [][]string { return serverRows(r.Server, 0) })
	return tables
}

func spread(d *perf.Distribution) []string { return figures(d.Mean, d.P50, d.P90, d.P99, d.Max) }

func tokenRows(r *perf.Result) [][]string {
	t := r.Tokens
	if t == nil {
		return nil
	}
	source := "the server's"
	if t.Estimated {
		source = "estimated"
	}
	return [][]string{append(figures(t.OutputPerSecond, t.PromptPerSecond, t.MeanPrompt, t.MeanCached, t.MeanOutput), source)}
}

func tokenTimeRows(r *perf.Result) (rows [][]string) {
	if r.Tokens == nil {
		return nil
	}
	add := func(name string, d *perf.Distribution) {
		if d != nil {
			rows = append(rows, append([]string{name}, spread(d)...))
		}
	}
	add("to first token", r.Tokens.FirstToken)
	add("between tokens", r.Tokens.BetweenTokens)
	add("per output token", r.Tokens.PerToken)
	return rows
}

func streamRows(r *perf.Result) [][]string {
	if r.Stream == nil || r.Tokens != nil {
		return nil
	}
	return [][]string{append(figures(r.Stream.ResponsesPerSecond), spread(&r.Stream.FirstResponse)...)}
}

func goodputRows(r *perf.Result) [][]string {
	if r.Goodput == nil {
		return nil
	}
	// Rounding down keeps 100% for a level at which every request was good.
	return [][]string{{report.Number(r.Goodput.RequestsPerSecond), fmt.Sprintf("%.1f%%", math.Floor(r.Goodput.Fraction*1000+1e-9)/10)}}
}

func serverRows(s *perf.ServerSplit, depth int) [][]string {
	if s == nil || depth == 0 && s.Requests == 0 {
		return nil
	}
	row := []string{strings.Repeat("> ", depth) + s.Model, report.Count(int64(s.Requests))}
	rows := [][]string{append(row, figures(s.MeanBatchSize, s.QueueMS, s.ComputeInputMS, s.ComputeInferMS, s.ComputeOutputMS, s.TotalMS)...)}
	for i := range s.Members {
		rows = append(rows, serverRows(&s.Members[i], depth+1)...)
	}
	return rows
}

// windows shows how each level settled.
func (run *Run) windows() table {
	t := table{title: "Windows, with the " + run.judged() + " latency in ms", header: []string{run.levelName(), "Window", "Seconds", "Requests", "Errors", "Infer/s", "Latency"}}
	for i := range run.Results {
		for n, w := range run.Results[i].Windows {
			t.rows = append(t.rows, []string{
				level(&run.Results[i]), strconv.Itoa(n + 1), report.Number(w.Seconds), report.Count(w.Requests),
				report.Count(w.Errors), report.Number(w.Throughput), report.Number(w.JudgedLatencyMS),
			})
		}
	}
	return t
}
