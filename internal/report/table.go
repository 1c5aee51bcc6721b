package report

import "strings"

// A Table scrolls sideways where the page is too narrow for it.
type Table struct {
	Title   string
	Columns []Column
	Rows    []Row
}

// A Column whose cells are all empty is left out.
type Column struct {
	Title   string
	Unit    string
	Numeric bool // aligned to the right
}

// A Row has a cell for each column; those missing at its end are empty. A cell of several
// lines is cut short and not wrapped, so that they stay level with those beside it.
type Row struct {
	Cells []string
	Tone  Tone
	Note  string // long text, such as an error, set under the cells across the whole table
	// Heading marks a row that names those after it.
	Heading bool
}

func (r Row) cell(column int) string {
	if column < len(r.Cells) {
		return r.Cells[column]
	}
	return ""
}

func (c Column) class() source {
	if c.Numeric {
		return ` class="number"`
	}
	return ""
}

// longText is the length from which a cell may break inside a word.
const longText = 24

func (c Column) cell(m *markup, text string) {
	switch {
	case !c.Numeric && strings.Contains(text, "\n"):
		m.printf(`<td><div class="lines" title="%s">%[1]s</div></td>`, text)
	case !c.Numeric && len(text) >= longText:
		m.printf(`<td class="long">%s</td>`, text)
	default:
		m.printf("<td%s>%s</td>", c.class(), text)
	}
}

func (t Table) filledColumns() []int {
	var filled []int
	for i := range t.Columns {
		for _, row := range t.Rows {
			if row.cell(i) != "" {
				filled = append(filled, i)
				break
			}
		}
	}
	return filled
}

func (t Table) render(m *markup) {
	columns := t.filledColumns()
	if len(columns) == 0 {
		return
	}
	m.raw("<figure>\n")
	m.optional("<figcaption>%s</figcaption>\n", t.Title)
	m.raw("<div class=\"scroll\" tabindex=\"0\"><table>\n<thead><tr>")
	for _, i := range columns {
		m.printf("<th scope=\"col\"%s>%s", t.Columns[i].class(), t.Columns[i].Title)
		m.optional(" <small>%s</small>", t.Columns[i].Unit)
		m.raw("</th>")
	}
	m.raw("</tr></thead>\n")
	for _, row := range t.Rows {
		style := row.Tone.class()
		if row.Heading {
			style = "heading"
		}
		// A body of its own keeps a row with its note, in print too.
		m.printf("<tbody class=\"%s\"><tr>", style)
		for _, i := range columns {
			t.Columns[i].cell(m, row.cell(i))
		}
		m.raw("</tr>")
		if row.Note != "" {
			m.printf("<tr><td class=\"note\" colspan=\"%d\"><div>%s</div></td></tr>", len(columns), row.Note)
		}
		m.raw("</tbody>\n")
	}
	m.raw("</table></div>\n</figure>\n")
}
