package report

import (
	"math"
	"strings"
	"testing"
	"unicode/utf8"
)

func rendered(blocks ...Block) string {
	var m markup
	m.blocks(blocks)
	return m.out.String()
}

func wantIn(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%s is not in:\n%s", part, got)
		}
	}
}

// pageSaying has text in every place that takes any.
func pageSaying(t *testing.T, text string) string {
	axis, points := Axis{Label: text, Unit: text}, []Point{{1, 2, text}}
	var out strings.Builder
	err := Page{text, text, []Block{Section{text, text, []Block{
		Grid{Paragraph(text)},
		Details{text, []Block{Notice{Bad, text, text}}},
		Figures{{text, text, text, text, Good}},
		Facts{{text, text}},
		Diff{text, text},
		Table{text, []Column{{text, text, true}}, []Row{{Cells: []string{text}, Note: text}}},
		Chart{text, axis, axis, []Series{{text, Line, points}, {text, Marked, points}}, []Limit{{Label: text, Value: 1}}, true},
		Bars{text, text, []string{text}, []Bar{{text, []float64{1}}}},
	}}}, text}.Write(&out)
	if err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestTextIsEscapedEverywhere(t *testing.T) {
	got := pageSaying(t, "</title>\"'&%s\x1b\u202e\xff")
	want := strings.ReplaceAll(pageSaying(t, "TEXT"), "TEXT", "&lt;/title&gt;&#34;&#39;&amp;%s\ufffd\ufffd\ufffd")
	if got != want || !utf8.ValidString(got) || strings.Contains(got, "%!") {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestEmptyBlocksAreLeftOut(t *testing.T) {
	unplottable := []Point{{X: math.NaN()}, {Y: math.Inf(-1)}, {X: math.MaxFloat64}}
	got := rendered(Section{Title: "Nothing", Blocks: []Block{
		nil,
		Grid{Details{Summary: "more"}, Paragraph("")},
		Notice{},
		Figures{},
		Facts{{Name: "unknown"}},
		Diff{Title: "same"},
		Table{Columns: []Column{{Title: "a"}}},
		Chart{Series: []Series{{Points: unplottable}}, Limits: []Limit{{Value: 1}}},
		Bars{Bars: []Bar{{"none", []float64{0, -1, math.NaN()}}}},
	}})
	if got != "" {
		t.Errorf("got %s", got)
	}
}

func TestChartGeometry(t *testing.T) {
	points := []Point{{X: 10, Y: 10}, {X: 40, Y: 1000}}
	got := rendered(Chart{
		X: Axis{Label: "Latency", Unit: "ms"}, Y: Axis{Label: "Rate"},
		Series: []Series{{"empty", Dots, nil}, {"a", Line, points}, {"b", Frontier, points}, {"a", Marked, []Point{{X: 50, Y: 100}}}},
		Limits: []Limit{{Value: 30}, {Value: 100, OnY: true, Floor: true}},
	})
	wantIn(t, got, "Rate (log scale)", `class="line c1"><path class="stroke" d="M20.00 100.00L80.00 0.00"`, `d="M20.00 100.00H80.00V0.00"`,
		"<g class=\"marked c1\">\n<svg x=\"100.00%\" y=\"50.00%\">", "<title>a\nLatency: 50.0 ms\nRate: 100</title>",
		`<rect x="60.00%" width="40.00%"`, `<rect y="50.00%" height="50.00%"`)
	if entries := strings.Count(got, "<li>"); entries != 2 {
		t.Errorf("the legend has %d entries, want a and b", entries)
	}
}

func TestBarsStackOnOneScale(t *testing.T) {
	got := rendered(Bars{Unit: "ms", Parts: []string{"queue", "compute"}, Bars: []Bar{{"a", []float64{3, 1}}, {"b", []float64{-1, 2}}}})
	wantIn(t, got, `c0" x="0.00%" width="75.00%"`, `c1" x="75.00%" width="25.00%"`, `c1" x="0.00%" width="50.00%"`, "compute: 2.00 ms", ">4.00 ms<")
}

func TestTableDropsEmptyColumns(t *testing.T) {
	got := rendered(Table{Columns: []Column{{Title: "a"}, {Title: "b"}, {Title: "c"}}, Rows: []Row{{Cells: []string{"1"}, Note: "why"}, {Cells: []string{"2", "", "3"}}}})
	wantIn(t, got, `>a</th><th scope="col">c</th>`, "<td>1</td><td></td></tr>", `colspan="2"><div>why`, "<td>2</td><td>3</td>")
}

func TestDiff(t *testing.T) {
	got := rendered(Diff{Unified: "--- a\n+++ b\n@@ -1,2 +1,2 @@\n same\n--- old\n+new\n"})
	wantIn(t, got, "<pre><i>@@ -1,2 +1,2 @@\n</i><span> same\n</span><del>--- old\n</del><ins>+new\n</ins></pre>")
}
