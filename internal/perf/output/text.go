package output

import (
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"neso/internal/infer"
)

// A Text prints a run for a reader, each level as soon as it has been measured.
type Text struct {
	Out io.Writer
	Run *Run
	// Verbose adds every window.
	Verbose bool

	printed int // rows of the table of levels
	err     error
}

// Begin says what is about to be measured.
func (t *Text) Begin() {
	t.line(t.Run.title() + " at " + t.Run.URL)
	t.line(t.Run.Requests)
	for _, note := range t.Run.Notes {
		t.line(note)
	}
}

// Update prints the levels that the run has gained.
func (t *Text) Update() {
	// Later rows are not known yet. This holds any figure below a million.
	const leastWidth = 7
	levels := t.Run.levels()
	widths := make([]int, len(levels.header))
	for i, name := range levels.header {
		widths[i] = max(len(name), leastWidth)
	}
	for ; t.printed < len(levels.rows); t.printed++ {
		if t.printed == 0 {
			t.heading(&levels, widths)
		}
		t.row(&levels, widths, levels.rows[t.printed])
	}
}

// End prints the rest, and returns the first error of any write.
func (t *Text) End() error {
	t.Update()
	tables := t.Run.details()
	if windows := t.Run.windows(); t.Verbose && len(windows.rows) > 0 {
		tables = append(tables, windows)
	}
	for i := range tables {
		t.table(&tables[i])
	}
	t.paragraph(t.Run.doubts()...)
	if conclusion := t.Run.conclusion(); conclusion != "" {
		t.paragraph(conclusion)
	}
	return t.err
}

// WriteDoubts writes only the reasons to distrust the results, for when the rest goes to a program.
func WriteDoubts(w io.Writer, run *Run) error {
	t := Text{Out: w}
	for _, doubt := range run.doubts() {
		t.line(doubt)
	}
	return t.err
}

func (t *Text) paragraph(lines ...string) {
	for i, line := range lines {
		if i == 0 {
			t.line("")
		}
		t.line(line)
	}
}

func (t *Text) table(table *table) {
	widths := make([]int, len(table.header))
	for _, row := range append([][]string{table.header}, table.rows...) {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(infer.Printable(cell)))
		}
	}
	t.heading(table, widths)
	for _, row := range table.rows {
		t.row(table, widths, row)
	}
}

func (t *Text) heading(table *table, widths []int) {
	t.paragraph(table.title + ":")
	t.row(table, widths, table.header)
}

func (t *Text) row(table *table, widths []int, cells []string) {
	var row strings.Builder
	for i, cell := range cells {
		width := widths[i]
		if i > 0 && i == table.text {
			width = -width
		}
		fmt.Fprintf(&row, "  %*s", width, infer.Printable(cell))
	}
	t.line(strings.TrimRight(row.String(), " "))
}

func (t *Text) line(text string) {
	if t.err == nil {
		_, t.err = fmt.Fprintln(t.Out, infer.Printable(text))
	}
}
