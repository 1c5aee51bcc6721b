package page

import (
	"html"
	"math"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"neso/internal/report"
	"neso/internal/tune/result"
)

// render also keeps the page, for `go test -artifacts` to leave where it can be looked at.
func render(t *testing.T, run *result.Run) string {
	t.Helper()
	var page strings.Builder
	if err := Write(&page, run); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(t.ArtifactDir(), path.Base(t.Name())+".html"), []byte(page.String()), 0o644); err != nil {
		t.Fatal(err)
	}
	return page.String()
}

// words is the body's text, with one space between the contents of elements.
func words(page string) string {
	_, body, _ := strings.Cut(page, "<body>")
	return strings.Join(strings.Fields(html.UnescapeString(regexp.MustCompile("<[^>]*>").ReplaceAllString(body, " "))), " ")
}

func TestWhatEachRunSays(t *testing.T) {
	for _, test := range []struct {
		name    string
		run     *result.Run
		change  func(*result.Run)
		inOrder []string
		absent  []string
	}{
		{
			name: "improved", run: improvedRun("ranker"),
			inOrder: []string{
				"Goal: the highest throughput, with p99 latency at most 10 ms.", "Found a better configuration", "Batches of 20 share",
				"4,900 infer/s 10.3×, from 476", "Frontier", "ranker/config.pbtxt", "+max_batch_size: 20",
				"Throughput (infer/s) 476 4,900 10.3×", "p99 latency (ms) 3.15 6.00 +90%", "Batch off 20",
				"openvino kept 2e-07 0.0001 8 samples", "int8 (lossy) rejected 0.04 0.01 12.5 its outputs differ", "tensorrt skipped there is no GPU",
				"6 trials, in the order run. 1 failed.", "1 meets, original", "2 misses, original", "4 winner 5,000 6.00 20 original 20 0 1 auto 120",
				"5 misses", "6 failed", "the server ran out of memory", "A processor, 8 threads", "1m41s of a budget of 2m0s",
			},
			absent: []string{"Power (W)", "GPU memory", "Nearest"},
		},
		{
			name: "impossible", run: improvedRun("ranker"),
			change:  func(r *result.Run) { r.Outcome, r.Goal.LatencyBudgetMS = result.Impossible, 0.25 },
			inOrder: []string{"No configuration met the goal", "6.00 ms should be at most 0.25 ms", "Original Nearest", "4 nearest"},
			absent:  []string{"Winner", "winner", "Meets the goal"},
		},
		{
			name: "unchanged", run: improvedRun("ranker"),
			change: func(r *result.Run) {
				r.Outcome, r.Rejected, r.Winner, r.Changes = result.Unchanged, r.Winner, nil, nil
			},
			inOrder: []string{"Keep the original", "Throughput 476 infer/s p99", "Original Rejected", "4 rejected"},
			absent:  []string{"Winner", "What changes"},
		},
		{
			name: "interrupted", run: improvedRun("ranker"),
			change: func(r *result.Run) {
				r.Outcome, r.Summary, r.Original, r.Winner, r.Changes, r.Trials = result.Unfinished, "", nil, nil, nil, r.Trials[:1]
			},
			inOrder: []string{"did not finish", "after 1 trial,", "resume", "Throughput against latency", "1 meets"},
			absent:  []string{"Winner", "Side by side", "Frontier", "final measurement"},
		},
		{
			name: "no trials", run: &result.Run{Outcome: result.Unfinished},
			inOrder: []string{"after 0 trials", "Machine and method"},
			absent:  []string{"Throughput against latency", "Every trial", "Formats"},
		},
		{
			name: "original fails", run: improvedRun("ranker"),
			change:  func(r *result.Run) { r.Original.Measurement, r.Original.Error = nil, "it crashed" },
			inOrder: []string{"4,900 infer/s p99", "Original: it crashed"},
		},
		{
			name: "format wins", run: improvedRun("ranker"),
			change:  func(r *result.Run) { r.Winner.Settings[0].Variant = "openvino" },
			inOrder: []string{"Format original openvino", "openvino chosen"},
		},
		{
			name: "ensemble", run: improvedRun("embed", "rank"),
			change:  func(r *result.Run) { r.Models = []string{"pipeline"} },
			inOrder: []string{"Tuning pipeline", "embed Format", "rank Format", "embed, original", "rank, winner", "4 winner 5,000 6.00 20 embed rank original original 20 20"},
		},
		{
			name: "several models", run: improvedRun("embed", "rank"),
			change: func(r *result.Run) {
				r.Goal.MinThroughput, r.Winner.Load = 3000, map[string]int{"embed": 15, "rank": 5}
				r.Winner.Measurement.Models[1].Throughput = 900
			},
			inOrder: []string{"Tuning embed, rank", "4,900 infer/s should be at least 3,000 infer/s for each model", "embed Concurrency 0 15", "rank Winner 900"},
			absent:  []string{"Throughput at least"},
		},
		{
			name: "extremes", run: improvedRun(strings.Repeat("long_name_", 20), "b"),
			change: func(r *result.Run) {
				r.Goal.MemoryBudgetBytes, r.Goal.PowerBudgetWatts, r.Trials[5].Error = 1<<40, 300, strings.Repeat("trace", 200)
				r.Trials[1].Measurement.Latency.P99, r.Trials[2].Measurement.Throughput = 6e7, 1e-3
				r.Winner.Measurement.Throughput, r.Winner.Measurement.GPUMemoryBytes, r.Winner.Measurement.PowerWatts = 2e9, 80<<30, 250
			},
			inOrder: []string{"memory at most 1,048,576 MiB and power at most 300 W", "2,000,000,000 infer/s", "81,920 MiB", "log scale", "60,000,000"},
		},
		{
			name: "crowded", run: crowdedRun(),
			inOrder: []string{"Power (W)", "500 trials"},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			if test.change != nil {
				test.change(test.run)
			}
			text := words(render(t, test.run))
			for _, unwanted := range append(test.absent, "NaN", "+Inf", "%!") {
				if strings.Contains(text, unwanted) {
					t.Errorf("the report says %q", unwanted)
				}
			}
			for _, want := range test.inOrder {
				_, after, found := strings.Cut(text, want)
				if !found {
					t.Fatalf("%q is not in the rest of the report: %s", want, text)
				}
				text = after
			}
		})
	}
}

func TestUsersTextStaysText(t *testing.T) {
	const hostile = `"><script>alert(1)</script>`
	run := improvedRun(hostile, hostile+"2")
	run.Summary, run.Notes, run.Repository = hostile, []string{hostile}, hostile
	run.Trials[5].Error, run.Variants[1].Rejected, run.Changes[0].Diff = hostile, hostile, "+"+hostile
	page := render(t, run)
	if strings.Contains(page, "<script") || !strings.Contains(words(page), "Tuning "+hostile) {
		t.Errorf("the name is not shown as text:\n%s", page)
	}
}

func TestFrontier(t *testing.T) {
	got := frontier([]report.Point{{X: 3, Y: 9}, {X: 1, Y: 2}, {X: 2, Y: 1}, {X: 1, Y: 4}, {X: 5, Y: 9}})
	if want := []report.Point{{X: 1, Y: 4}, {X: 3, Y: 9}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestChange(t *testing.T) {
	for to, want := range map[float64]string{620: "6.20×", 112: "+12%", 100.2: "±0%", 88: "−12%", 0.2: "0.00200×", math.NaN(): ""} {
		if got := change(100, to); got != want {
			t.Errorf("from 100 to %v: got %q, want %q", to, got, want)
		}
	}
}
