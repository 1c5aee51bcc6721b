package output

import (
	"encoding/csv"
	"io"
	"slices"
	"strconv"
	"strings"

	"neso/internal/infer"
	"neso/internal/perf"
)

// A record is one level's cells, each with the name of its column.
type record []struct{ column, value string }

func (r *record) add(column, value string) {
	*r = append(*r, struct{ column, value string }{inert(column), value})
}

func (r *record) number(column string, x float64) { r.add(column, strconv.FormatFloat(x, 'f', 3, 64)) }

// micros adds a time as perf_analyzer does, in whole microseconds. One that is not known is empty.
func (r *record) micros(column string, ms float64, known bool) {
	value := ""
	if known {
		value = strconv.FormatFloat(ms*1000, 'f', 0, 64)
	}
	r.add(column, value)
}

func (r *record) spread(name string, d *perf.Distribution) {
	if d != nil {
		r.micros("Avg "+name, d.Mean, true)
		r.micros("p50 "+name, d.P50, true)
		r.micros("p99 "+name, d.P99, true)
	}
}

func (r *record) split(prefix string, s *perf.ServerSplit, known bool) {
	r.micros(prefix+"Server Queue", s.QueueMS, known)
	r.micros(prefix+"Server Compute Input", s.ComputeInputMS, known)
	r.micros(prefix+"Server Compute Infer", s.ComputeInferMS, known)
	r.micros(prefix+"Server Compute Output", s.ComputeOutputMS, known)
}

func (r *record) members(prefix string, s *perf.ServerSplit) {
	for i := range s.Members {
		member := &s.Members[i]
		name := prefix + member.Model
		if slices.ContainsFunc(s.Members[:i], func(earlier perf.ServerSplit) bool { return earlier.Model == member.Model }) {
			name += ":" + member.Version
		}
		r.split(name+" ", member, true)
		r.number(name+" Mean Batch Size", member.MeanBatchSize)
		r.members(name+"/", member)
	}
}

// inert keeps a spreadsheet from taking text for a formula, and a terminal from acting on it.
func inert(text string) string {
	text = infer.Printable(text)
	if strings.IndexAny(strings.TrimLeft(text, " "), "=+-@") == 0 {
		return "'" + text
	}
	return text
}

// record begins with perf_analyzer's columns in their order, as scripts count on it.
func (run *Run) record(r *perf.Result) (cells record) {
	if r.Rate != 0 {
		cells.add("Request Rate", level(r))
	} else {
		cells.add("Concurrency", level(r))
	}
	cells.number("Inferences/Second", r.Throughput)
	if r.Stream != nil {
		cells.number("Response Throughput", r.Stream.ResponsesPerSecond)
	} else if slices.ContainsFunc(run.Results, func(other perf.Result) bool { return other.Stream != nil }) {
		cells.add("Response Throughput", "")
	}
	split, served := r.Server, r.Server != nil && r.Server.Requests > 0
	if !served {
		split = &perf.ServerSplit{}
	}
	// Sending and receiving are not timed apart, and so count as the network.
	cells.add("Client Send", "")
	cells.micros("Network+Server Send/Recv", max(r.Latency.Mean-split.QueueMS-split.ComputeMS(), 0), served && timed(r))
	cells.split("", split, served)
	cells.add("Client Recv", "")
	cells.micros("p50 latency", r.Latency.P50, timed(r))
	cells.micros("p90 latency", r.Latency.P90, timed(r))
	cells.micros("p95 latency", r.Latency.P95, timed(r))
	cells.micros("p99 latency", r.Latency.P99, timed(r))
	cells.micros("Avg latency", r.Latency.Mean, timed(r))

	cells.micros("Max latency", r.Latency.Max, timed(r))
	if run.hasOwnPercentile() {
		cells.micros(run.judged()+" latency", r.JudgedLatencyMS, timed(r))
	}
	cells.add("Model", inert(run.Model))
	cells.add("Requests", strconv.FormatInt(r.Requests, 10))
	cells.add("Errors", strconv.FormatInt(r.Errors, 10))
	cells.add("Verdict", run.verdict(r))
	if len(r.ErrorMessages) > 0 {
		cells.add("Commonest Error", inert(r.ErrorMessages[0].Message))
	}
	if served {
		cells.number("Mean Batch Size", split.MeanBatchSize)
		cells.members("", split)
	}
	if r.Goodput != nil {
		cells.number("Goodput", r.Goodput.RequestsPerSecond)
	}
	if r.Stream != nil {
		cells.spread("first response", &r.Stream.FirstResponse)
	}
	if t := r.Tokens; t != nil {
		cells.number("Output Tokens/Second", t.OutputPerSecond)
		cells.number("Avg Prompt Tokens", t.MeanPrompt)
		cells.number("Avg Output Tokens", t.MeanOutput)
		cells.spread("time to first token", t.FirstToken)
		cells.spread("time between tokens", t.BetweenTokens)
		cells.spread("time per output token", t.PerToken)
	}
	return cells
}

// WriteCSV writes a row for each level, with every column that any of them has.
func WriteCSV(w io.Writer, run *Run) error {
	var header []string
	records := make([]record, len(run.Results))
	for i := range run.Results {
		records[i] = run.record(&run.Results[i])
		for _, cell := range records[i] {
			if !slices.Contains(header, cell.column) {
				header = append(header, cell.column)
			}
		}
	}
	rows := [][]string{header}
	for _, cells := range records {
		row := make([]string, len(header))
		for _, cell := range cells {
			row[slices.Index(header, cell.column)] = cell.value
		}
		rows = append(rows, row)
	}
	return csv.NewWriter(w).WriteAll(rows)
}
