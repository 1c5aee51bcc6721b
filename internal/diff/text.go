package diff

import (
	"fmt"
	"strings"

	"neso/internal/infer"
	"neso/internal/tensor"
)

// These bound a model's differences in the text, and the length of each. JSON has more.
const maxShown, maxWidth = 3, 160

// Text is the result for a terminal: a line for the model, and indented ones for the details.
func (r Result) Text() string {
	lines := []string{r.headline()}
	add := func(format string, args ...any) { lines = append(lines, "  "+fmt.Sprintf(format, args...)) }
	if r.Reason != "" {
		add("%s", r.Reason)
	}
	if len(r.Unsteady) > 0 {
		add("%s gave different answers to the same request", strings.Join(r.Unsteady, " and "))
	}
	seen := map[place]bool{}
	for i, d := range r.Differences {
		if i < maxShown || d.Kind == MetadataKind || !seen[d.place()] {
			add("%s: A has %s, B has %s", d.where(), clip(d.A), clip(d.B))
		}
		seen[d.place()] = true
	}
	if len(r.Failures) > 0 {
		f := r.Failures[0]
		add("request %s failed on A: %s", f.Request, clip(f.A))
		add("request %s failed on B: %s", f.Request, clip(f.B))
	}
	for _, note := range r.Notes {
		add("note: %s", note)
	}
	for i := range lines {
		lines[i] = infer.Printable(lines[i]) + "\n"
	}
	return strings.Join(lines, "")
}

// clip shortens an error, which may hold a traceback, and keeps the status at its end.
func clip(text string) string {
	const tail = 24
	if runes := []rune(text); len(runes) > maxWidth {
		return string(runes[:maxWidth-tail]) + " ... " + string(runes[len(runes)-tail:])
	}
	return text
}

func (r Result) headline() string {
	parts := []string{r.Model + ": " + r.Verdict.words()}
	if counts := r.Requests; counts.Sent > 0 {
		part := fmt.Sprintf("%d of %d requests agree", counts.Agreed, counts.Sent)
		if counts.FailedOnBoth > 0 {
			part += fmt.Sprintf(", %d failed on both sides", counts.FailedOnBoth)
		}
		if r.Deviation > 0 {
			part += fmt.Sprintf(", largest deviation %.2g", r.Deviation)
		}
		parts = append(parts, part)
	}
	if l := r.Latency; l != nil {
		parts = append(parts, fmt.Sprintf("median %.2f ms on A, %.2f ms on B (%.2fx)", l.A.MedianMS, l.B.MedianMS, l.Ratio))
	}
	return strings.Join(parts, "; ")
}

func (d Difference) where() string {
	where := "request " + d.Request
	if d.Response > 0 {
		where += fmt.Sprintf(", response %d", d.Response)
	}
	switch d.Kind {
	case MetadataKind:
		return d.Field
	case LatencyKind:
		return "median latency, beyond --max-slowdown"
	case ResponsesKind:
		where += ", number of responses"
	case ShapeKind:
		where += ", output " + infer.Quote(d.Output)
	case ValueKind:
		where += ", output " + infer.Quote(d.Output) + " at " + tensor.Shape(d.Index).String()
	}
	if d.ByChance {
		where += " (nondeterministic)"
	}
	return where
}

// Summary counts the models of each verdict, as in "2 same, 1 different".
func Summary(results []Result) string {
	var parts []string
	for _, verdict := range []Verdict{Same, Different, Nondeterministic, OnlyInA, OnlyInB, Inconclusive} {
		count := 0
		for _, r := range results {
			if r.Verdict == verdict {
				count++
			}
		}
		if count > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", count, verdict.words()))
		}
	}
	return strings.Join(parts, ", ")
}

func (v Verdict) words() string {
	switch v {
	case OnlyInA:
		return "only in A"
	case OnlyInB:
		return "only in B"
	default:
		return string(v)
	}
}
