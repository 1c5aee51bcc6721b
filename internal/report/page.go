// Package report writes HTML pages that stand alone: one file with its styles and SVG charts
// inside, which runs no script and requests nothing.
//
// Every string given to it is plain text, and is shown as such.
package report

import (
	_ "embed" // for the style sheet
	"io"
)

//go:embed style.css
var style string

// policy has the browser refuse scripts and requests, should any text ever get through unescaped.
const policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'"

// A Page is a whole report.
type Page struct {
	Title    string
	Subtitle string // a line under the title, such as when and where it was measured
	Blocks   []Block
	Footer   string
}

// A Block is a part of a page. One with nothing to show, or a nil one, is left out.
type Block interface{ render(*markup) }

// Write writes the page as HTML.
func (p Page) Write(w io.Writer) error {
	var m markup
	m.raw("<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n")
	m.raw("<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n")
	m.raw("<meta http-equiv=\"Content-Security-Policy\" content=\"" + policy + "\">\n")
	// Without an icon, a browser asks the server for one.
	m.raw("<link rel=\"icon\" href=\"data:,\">\n")
	m.printf("<title>%s</title>\n<style>\n", p.Title)
	m.out.WriteString(style)
	m.raw("</style>\n</head>\n<body>\n<header>\n")
	m.optional("<h1>%s</h1>\n", p.Title)
	m.optional("<p>%s</p>\n", p.Subtitle)
	m.raw("</header>\n<main>\n")
	m.blocks(p.Blocks)
	m.raw("</main>\n")
	m.optional("<footer>%s</footer>\n", p.Footer)
	m.raw("</body>\n</html>\n")
	_, err := m.out.WriteTo(w)
	return err
}
