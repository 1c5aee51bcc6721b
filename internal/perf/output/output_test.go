package output

import (
	"encoding/csv"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"neso/internal/perf"
)

func sweep() *Run {
	split := func(model string, queue float64, members ...perf.ServerSplit) perf.ServerSplit {
		return perf.ServerSplit{
			Model: model, Requests: 1500, MeanBatchSize: 2, TotalMS: queue + 1.5, QueueMS: queue,
			ComputeInputMS: 0.125, ComputeInferMS: 1, ComputeOutputMS: 0.25, Members: members,
		}
	}
	server := split("pipeline", 0.125, split("step", 0.5))
	return &Run{
		Model: "pipeline", URL: "localhost:8001", Protocol: "grpc", Requests: "One row a request.", LatencyLimitMS: 5,
		Results: []perf.Result{
			{
				Load: perf.Load{Concurrency: 1}, Throughput: 500, Requests: 1500, Stable: true, JudgedLatencyMS: 2, Server: &server,
				Latency: perf.Distribution{Mean: 2, P50: 1.9, P90: 2.2, P95: 2.3, P99: 2.5, Max: 12},
			},
			{
				Load: perf.Load{Concurrency: 8}, Throughput: 1250, Requests: 3750, JudgedLatencyMS: 6.4,
				Latency:  perf.Distribution{Mean: 6.4, P50: 6, P90: 7, P95: 8, P99: 9, Max: 120},
				Warnings: []perf.Warning{{Kind: perf.ClientBound, Message: "Give it more cores."}},
			},
			{Load: perf.Load{Concurrency: 16}, Errors: 9, ErrorMessages: []perf.ErrorCount{{Message: "queue is full", Count: 7}}},
		},
	}
}

func writeText(w io.Writer, run *Run) error {
	text := Text{Out: w, Run: run}
	text.Begin()
	text.Update()
	return text.End()
}

func render(t *testing.T, write func(io.Writer, *Run) error, run *Run) string {
	t.Helper()
	var out strings.Builder
	if err := write(&out, run); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestText(t *testing.T) {
	const want = `pipeline at localhost:8001
One row a request.

Throughput, and latency in ms:
  Concurrency  Infer/s     Mean      p50      p90      p95      p99      Max   Errors  Verdict
            1      500     2.00     1.90     2.20     2.30     2.50     12.0        0  stable
            8    1,250     6.40     6.00     7.00     8.00     9.00      120        0  generator-bound, over the limit
           16        0        -        -        -        -        -        -        9  errors

In the server, in ms a request:
  Concurrency  Model     Requests  Mean batch  Queue  Input  Infer  Output  Total
            1  pipeline     1,500        2.00  0.125  0.125   1.00   0.250   1.62
            1  > step       1,500        2.00  0.500  0.125   1.00   0.250   2.00

At concurrency 8: Give it more cores.
At concurrency 16: 7 of 9 requests failed: queue is full
At concurrency 16: 2 more failed for other reasons.

The most throughput with a mean latency within 5 ms was 500 infer/s, at concurrency 1.
`
	if diff := cmp.Diff(want, render(t, writeText, sweep())); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestCSVBeginsAsPerfAnalyzersDoes(t *testing.T) {
	lines := strings.Split(render(t, WriteCSV, sweep()), "\n")
	for i, want := range []string{
		"Concurrency,Inferences/Second,Client Send,Network+Server Send/Recv,Server Queue,Server Compute Input,Server Compute Infer," +
			"Server Compute Output,Client Recv,p50 latency,p90 latency,p95 latency,p99 latency,Avg latency,",
		"1,500.000,,500,125,125,1000,250,,1900,2200,2300,2500,2000,",
		"8,1250.000,,,,,,,,6000,7000,8000,9000,6400,",
		"16,0.000,,,,,,,,,,,,,",
	} {
		if !strings.HasPrefix(lines[i], want) {
			t.Errorf("line %d is\n%s\nand should begin\n%s", i+1, lines[i], want)
		}
	}
}

func TestAStreamsResponsesAreTheThirdColumnAsPerfAnalyzerHasThem(t *testing.T) {
	run := sweep()
	run.Results[1].Stream = &perf.Stream{ResponsesPerSecond: 3750}
	lines := strings.Split(render(t, WriteCSV, run), "\n")
	for i, want := range []string{"Concurrency,Inferences/Second,Response Throughput,Client Send,", "1,500.000,,,500,", "8,1250.000,3750.000,"} {
		if !strings.HasPrefix(lines[i], want) {
			t.Errorf("line %d is\n%s\nand should begin\n%s", i+1, lines[i], want)
		}
	}
}

func TestTextFromOutsideStaysText(t *testing.T) {
	for _, text := range []string{"=1+1", " +1", "-1", "@A1", "\t=1", "\r=1", "a,\"\n=1", "\x1b[2J", "<b>bold</b>"} {
		run := sweep()
		run.Model, run.Requests, run.Notes, run.Stopped = text, text, []string{text}, text
		run.Results[0].Server.Members[0].Model = text
		run.Results[2].ErrorMessages[0].Message = text

		rows, err := csv.NewReader(strings.NewReader(render(t, WriteCSV, run))).ReadAll()
		if err != nil || len(rows) != 4 {
			t.Fatalf("%q: %d rows, error %v", text, len(rows), err)
		}
		for _, cell := range slices.Concat(rows...) {
			if strings.IndexAny(strings.TrimSpace(cell), "=+-@") == 0 || strings.ContainsAny(cell, "\t\r\n\x1b") {
				t.Errorf("%q became the cell %q", text, cell)
			}
		}
		if out := render(t, writeText, run); strings.ContainsAny(out, "\t\r\x1b") {
			t.Errorf("%q reached the terminal: %q", text, out)
		}
		if strings.Contains(render(t, WriteHTML, run), "<b>bold") {
			t.Errorf("%q became markup", text)
		}
	}
}

func TestTokensReachEveryFormat(t *testing.T) {
	run := sweep()
	run.Results[0].Tokens = &perf.Tokens{OutputPerSecond: 777, FirstToken: &perf.Distribution{P99: 888}, BetweenTokens: &perf.Distribution{Mean: 999}}
	run.Results[0].Goodput = &perf.Goodput{RequestsPerSecond: 666}
	for name, write := range map[string]func(io.Writer, *Run) error{"text": writeText, "CSV": WriteCSV, "JSON": WriteJSON, "HTML": WriteHTML} {
		out := render(t, write, run)
		for _, figure := range []string{"666", "777", "888", "999"} {
			if !strings.Contains(out, figure) {
				t.Errorf("the %s lacks %s", name, figure)
			}
		}
	}
}

func TestAMembersQueueIsNotChartedAsComputing(t *testing.T) {
	// The member is called twice for each request.
	members := []perf.ServerSplit{{Requests: 20, QueueMS: 30, ComputeInferMS: 10}}
	for _, counted := range []float64{0, 20, 80} {
		got := phases(&perf.ServerSplit{Requests: 10, TotalMS: 85, ComputeInferMS: counted, Members: members})
		if want := []float64{60, 20, 5}; !slices.Equal(got, want) {
			t.Errorf("with %g ms counted as the ensemble's computing: got %v, want %v", counted, got, want)
		}
	}
}
