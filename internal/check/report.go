// Package check says how each model of a repository would fare on a server. It has no
// rules of its own for that: a child process loads each model with the server's code.
package check

import (
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"neso/internal/infer"
)

// A Report is what neso check prints. Its JSON is released: add to it, and change nothing.
type Report struct {
	Format int     `json:"format"`
	Models []Model `json:"models"`
	// Findings are about the flags and the repositories.
	Findings []Finding `json:"findings"`
}

const format = 1

// A Verdict says whether a server would load a model.
type Verdict string

// The verdicts.
const (
	Loads     Verdict = "loads"
	Fails     Verdict = "fails"
	Unchecked Verdict = "unchecked" // nothing was wrong as far as the check could go
)

// A Model is one model's part of a report.
type Model struct {
	Name    string  `json:"name"`
	Path    string  `json:"path"`
	Verdict Verdict `json:"verdict"`
	// Backend and Versions, those that its policy selects, are empty if its folder or config is at fault.
	Backend  string    `json:"backend,omitempty"`
	Versions []int64   `json:"versions,omitempty"`
	Findings []Finding `json:"findings"`
}

// A Kind classes a finding.
type Kind string

// The kinds.
const (
	Error   Kind = "error"   // why the model fails
	Limit   Kind = "limit"   // why it is unchecked
	Warning Kind = "warning" // what the server would log as one, or pass over
	Differs Kind = "differs" // where it would not act as Triton does
)

// A Finding is one thing to know.
type Finding struct {
	Kind Kind `json:"kind"`
	// Topic is a lasting name for a Limit or a Differs.
	Topic string `json:"topic,omitempty"`
	// Version is set if an error is that of one version.
	Version *int64 `json:"version,omitempty"`
	File    string `json:"file,omitempty"`
	Line    int    `json:"line,omitempty"`
	Message string `json:"message"`
}

// locatedIn moves FILE:LINE from the start of the message to its fields, if it is that
// of a config in the model's folder.
func (f Finding) locatedIn(modelDir string) Finding {
	position := regexp.MustCompile(`^((?:/configs/[^/\n]+?|/config)\.pbtxt)?(?::(\d{1,9}))?: `)
	rest, inFolder := strings.CutPrefix(f.Message, modelDir)
	if found := position.FindStringSubmatch(rest); inFolder && found != nil {
		f.File, f.Message = modelDir+found[1], rest[len(found[0]):]
		f.Line, _ = strconv.Atoi(found[2]) // there may be none
	}
	return f
}

func (f Finding) String() string {
	text := string(f.Kind) + ": "
	if f.Version != nil {
		text += fmt.Sprintf("version %d: ", *f.Version)
	}
	switch {
	case f.Line > 0:
		text += fmt.Sprintf("%s:%d: ", f.File, f.Line)
	case f.File != "":
		text += f.File + ": "
	}
	return text + f.Message
}

// Count returns how many models have a verdict.
func (r *Report) Count(verdict Verdict) (count int) {
	for _, m := range r.Models {
		if m.Verdict == verdict {
			count++
		}
	}
	return count
}

// WriteText writes the model's line, with its name padded to width, and its findings below.
func (m *Model) WriteText(out io.Writer, width int) {
	detail := m.Backend
	if len(m.Versions) > 0 {
		label := ", version "
		if len(m.Versions) > 1 {
			label = ", versions "
		}
		detail += label + strings.Trim(fmt.Sprint(m.Versions), "[]")
	}
	line := fmt.Sprintf("%-*s  %-*s  %s", width, m.Name, len(Unchecked), m.Verdict, detail)
	fmt.Fprintln(out, infer.Printable(strings.TrimRight(line, " ")))
	writeFindings(out, "    ", m.Findings)
}

// WriteSummary writes what follows the models.
func (r *Report) WriteSummary(out io.Writer) {
	fmt.Fprintln(out)
	writeFindings(out, "", r.Findings)
	summary := fmt.Sprintf("%d of %d would load", r.Count(Loads), len(r.Models))
	if n := r.Count(Fails); n > 0 {
		summary += fmt.Sprintf(", %d would fail", n)
	}
	if n := r.Count(Unchecked); n > 0 {
		summary += fmt.Sprintf(", %d could not be checked", n)
	}
	fmt.Fprintln(out, summary)
}

// writeFindings indents a message's further lines, so that none can pass for a model's.
func writeFindings(out io.Writer, indent string, findings []Finding) {
	for _, f := range findings {
		margin := indent
		for line := range strings.Lines(strings.TrimRight(f.String(), "\r\n")) {
			fmt.Fprintln(out, margin+infer.Printable(strings.TrimRight(line, "\r\n")))
			margin = indent + "    "
		}
	}
}
