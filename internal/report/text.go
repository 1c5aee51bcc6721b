package report

import "strings"

// A Tone colours a block. Colour alone tells some readers nothing, so the words must say it too.
type Tone int

// The tones.
const (
	Plain Tone = iota
	Good
	Warning
	Bad
	Muted
)

func (t Tone) class() source {
	return [...]source{"plain", "good", "warning", "bad", "muted"}[t]
}

// A Section is a heading with the blocks under it.
type Section struct {
	Title  string
	Intro  string
	Blocks []Block
}

func (s Section) render(m *markup) {
	m.enclose(func() {
		m.printf("<section>\n<h2>%s</h2>\n", s.Title)
		m.optional("<p class=\"intro\">%s</p>\n", s.Intro)
	}, s.Blocks, "</section>\n")
}

// A Grid sets its blocks side by side where there is room.
type Grid []Block

func (g Grid) render(m *markup) {
	m.enclose(func() { m.raw("<div class=\"grid\">\n") }, g, "</div>\n")
}

// Details are blocks that stay folded until the reader asks for them.
type Details struct {
	Summary string
	Blocks  []Block
}

func (d Details) render(m *markup) {
	m.enclose(func() { m.printf("<details>\n<summary>%s</summary>\n", d.Summary) }, d.Blocks, "</details>\n")
}

// A Paragraph is running text.
type Paragraph string

func (p Paragraph) render(m *markup) { m.optional("<p>%s</p>\n", string(p)) }

// A Notice is a verdict or a warning, set apart.
type Notice struct {
	Tone  Tone
	Title string
	Text  string
}

func (n Notice) render(m *markup) {
	if n.Title == "" && n.Text == "" {
		return
	}
	m.printf("<div class=\"notice %s\">\n", n.Tone.class())
	m.optional("<strong>%s</strong>\n", n.Title)
	m.optional("<p>%s</p>\n", n.Text)
	m.raw("</div>\n")
}

// Figures are the few numbers that a reader should see first.
type Figures []Figure

// A Figure is one number in large type.
type Figure struct {
	Label string
	Value string
	Unit  string
	Note  string
	Tone  Tone // of the note
}

func (figures Figures) render(m *markup) {
	if len(figures) == 0 {
		return
	}
	m.raw("<dl class=\"figures\">\n")
	for _, f := range figures {
		m.printf("<div class=\"%s\"><dt>%s</dt><dd><b>%s</b> %s</dd>", f.Tone.class(), f.Label, f.Value, f.Unit)
		m.optional("<dd class=\"note\">%s</dd>", f.Note)
		m.raw("</div>\n")
	}
	m.raw("</dl>\n")
}

// Facts are named values, one a line.
type Facts []Fact

// A Fact with no value is left out.
type Fact struct{ Name, Value string }

func (facts Facts) render(m *markup) {
	rows := make([]Block, len(facts))
	for i, fact := range facts {
		rows[i] = fact
	}
	m.enclose(func() { m.raw("<dl class=\"facts\">\n") }, rows, "</dl>\n")
}

func (f Fact) render(m *markup) {
	if f.Value != "" {
		m.printf("<dt>%s</dt><dd>%s</dd>\n", f.Name, f.Value)
	}
}

// A Diff shows a change to a file.
type Diff struct {
	Title   string
	Unified string // as diff -u writes it; the lines that name the files are left out
}

func (d Diff) render(m *markup) {
	if d.Unified == "" {
		return
	}
	lines := strings.Split(strings.TrimSuffix(d.Unified, "\n"), "\n")
	if len(lines) > 2 && strings.HasPrefix(lines[0], "--- ") && strings.HasPrefix(lines[1], "+++ ") {
		lines = lines[2:]
	}
	m.raw("<figure class=\"diff\">\n")
	m.optional("<figcaption>%s</figcaption>\n", d.Title)
	m.raw("<pre>")
	for _, line := range lines {
		tag := source("span")
		switch {
		case strings.HasPrefix(line, "+"):
			tag = "ins"
		case strings.HasPrefix(line, "-"):
			tag = "del"
		case strings.HasPrefix(line, "@@"):
			tag = "i"
		}
		m.printf("<%s>%s\n</%[1]s>", tag, line)
	}
	m.raw("</pre>\n</figure>\n")
}
