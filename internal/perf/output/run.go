// Package output presents measurements: on a terminal, and as CSV, JSON and a web page.
package output

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"neso/internal/perf"
	"neso/internal/report"
)

// A Run is what one command measured. Its JSON is released. Any of its strings may be a server's
// or a user's text, and none may be a credential.
type Run struct {
	Model   string `json:"model"`
	Version string `json:"model_version,omitempty"`
	URL     string `json:"url"`
	// Protocol is http or grpc.
	Protocol string `json:"protocol"`
	// Requests says in words what was sent.
	Requests    string    `json:"request_description"`
	Notes       []string  `json:"notes,omitempty"`
	NesoVersion string    `json:"neso_version"`
	Started     time.Time `json:"started"`
	// Percentile is that of each result's judged latency. Zero is the mean.
	Percentile float64 `json:"percentile,omitempty"`
	// LatencyLimitMS is what the judged latency was held to. Zero is no limit.
	LatencyLimitMS float64 `json:"latency_limit_ms,omitempty"`
	// NeedsGoodput says that a level passes only if Percentile percent of its requests were good.
	NeedsGoodput bool `json:"-"`
	// Stopped says why the run ended early, if it did.
	Stopped  string         `json:"stopped,omitempty"`
	Scenario *perf.Scenario `json:"scenario,omitempty"`
	// Results are in the order of their measurement.
	Results []perf.Result `json:"results"`
}

// WriteJSON writes run as one object.
func WriteJSON(w io.Writer, run *Run) error {
	whole := *run
	if whole.Results == nil {
		whole.Results = []perf.Result{}
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(whole)
}

func (run *Run) title() string {
	if run.Version == "" {
		return run.Model
	}
	return run.Model + " version " + run.Version
}

// judged names the latency that stability and the limit go by.
func (run *Run) judged() string {
	if run.Percentile == 0 {
		return "mean"
	}
	return fmt.Sprintf("p%g", run.Percentile)
}

// hasOwnPercentile says that the judged latency is not among those that are always shown.
func (run *Run) hasOwnPercentile() bool {
	return !slices.Contains([]float64{0, 50, 90, 95, 99}, run.Percentile)
}

func (run *Run) overLimit(r *perf.Result) bool {
	if run.NeedsGoodput && r.Goodput != nil {
		return 100*r.Goodput.Fraction < run.Percentile
	}
	return run.LatencyLimitMS > 0 && r.JudgedLatencyMS > run.LatencyLimitMS
}

// verdict says in a word or two how far r can be trusted. It is empty for a fixed count or
// duration that went well.
func (run *Run) verdict(r *perf.Result) string {
	var words []string
	if r.Errors > 0 {
		words = append(words, "errors")
	}
	for _, w := range r.Warnings {
		switch w.Kind {
		case perf.ClientBound:
			words = append(words, "generator-bound")
		case perf.Unstable, perf.Overloaded, perf.TimedOut, perf.Interrupted:
			words = append(words, strings.ReplaceAll(string(w.Kind), "_", " "))
		}
	}
	if r.Stable && len(words) == 0 {
		words = append(words, "stable")
	}
	if run.overLimit(r) {
		words = append(words, "over the limit")
	}
	return strings.Join(slices.Compact(words), ", ")
}

// doubts explains the verdicts. What was said of several levels is said once.
func (run *Run) doubts() []string {
	const errorsShown = 3
	var sentences []string
	levels := map[string][]string{}
	add := func(r *perf.Result, sentence string) {
		if levels[sentence] == nil {
			sentences = append(sentences, sentence)
		}
		levels[sentence] = append(levels[sentence], r.String())
	}
	for i := range run.Results {
		r := &run.Results[i]
		for _, w := range r.Warnings {
			add(r, w.Message)
		}
		others := r.Errors
		for _, e := range r.ErrorMessages[:min(len(r.ErrorMessages), errorsShown)] {
			add(r, fmt.Sprintf("%d of %d requests failed: %s", e.Count, r.Requests+r.Errors, e.Message))
			others -= e.Count
		}
		if others > 0 {
			add(r, fmt.Sprintf("%d more failed for other reasons.", others))
		}
	}
	for i, sentence := range sentences {
		sentences[i] = "At " + strings.Join(levels[sentence], ", ") + ": " + sentence
	}
	return sentences
}

// best is the level with the most throughput of those that were served in full and within the
// limit, or nil.
func (run *Run) best() (best *perf.Result) {
	if run.Scenario != nil {
		return run.Scenario.Best
	}
	for i := range run.Results {
		r := &run.Results[i]
		usable := r.Requests > 0 && r.Errors+r.Unanswered == 0 && !run.overLimit(r) && !r.Warned(perf.Interrupted) && !r.Warned(perf.Overloaded)
		if usable && (best == nil || r.Throughput > best.Throughput) {
			best = r
		}
	}
	return best
}

// conclusion is empty where the table says it all.
func (run *Run) conclusion() string {
	if run.Scenario != nil {
		return run.Scenario.Summary
	}
	best, within := run.best(), ""
	if run.LatencyLimitMS > 0 {
		within = fmt.Sprintf(" with a %s latency within %g ms", run.judged(), run.LatencyLimitMS)
	}
	switch {
	case within == "" && len(run.Results) == 1, best == nil && (within == "" || run.Stopped != ""):
		return ""
	case best == nil:
		return "No level was served in full" + within + "."
	default:
		return fmt.Sprintf("The most throughput%s was %s infer/s, at %s.", within, report.Number(best.Throughput), best.Load)
	}
}
