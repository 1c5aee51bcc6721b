package edit

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"neso/internal/config"
	"neso/internal/repository"
)

// A document is a configuration that is being edited. Each edit parses it again, so
// offsets from before an edit are void.
type document struct {
	*config.Outline
	name string
	// err is from the first edit that left text which does not parse. Later edits do nothing.
	err error
}

func open(model string, text []byte) (d *document, err error) {
	d = &document{name: filepath.Join(model, repository.ConfigFile)}
	d.Outline, err = config.ParseOutline(d.name, text)
	return d, err
}

// bytes returns the edited text, with the line ends of the file that it replaces.
func (d *document) bytes(replaced []byte) ([]byte, error) {
	if d.err != nil {
		return nil, fmt.Errorf("the edited configuration does not parse: %w", d.err)
	}
	if bytes.Contains(replaced, []byte("\r\n")) || bytes.Contains(replaced, []byte("\r\x00\n")) {
		return []byte(strings.ReplaceAll(d.Text, "\n", "\r\n")), nil
	}
	return []byte(d.Text), nil
}

// A path finds a block anew after each edit.
type path func(*document) config.Value

func root(d *document) config.Value {
	return config.Value{Range: config.Range{Start: -1, End: len(d.Text)}, Fields: d.Fields}
}

// at leads to the i-th value of a field, however its values are spread over lists and mentions.
func (p path) at(name string, i int) path {
	return func(d *document) config.Value {
		if values := d.values(p, name); i < len(values) {
			return values[i]
		}
		return config.Value{}
	}
}

func (d *document) values(block path, name string) []config.Value {
	var values []config.Value
	for _, f := range block(d).Fields {
		if f.Name == name {
			values = append(values, f.Values...)
		}
	}
	return values
}

// scalar returns the value of a field that is in force, or "".
func (d *document) scalar(block path, name string) string {
	values := d.values(block, name)
	if len(values) == 0 {
		return ""
	}
	return values[len(values)-1].Scalar
}

// set replaces a field's last value, or adds the field.
func (d *document) set(block path, name, value string) {
	if values := d.values(block, name); len(values) > 0 {
		d.replace(values[len(values)-1].Range, value)
	} else {
		d.add(block, name+": "+value)
	}
}

// setList makes value the only item of a repeated field.
func (d *document) setList(block path, name, value string) {
	for i := len(d.values(block, name)) - 1; i > 0; i-- {
		d.removeValue(block, name, i)
	}
	if len(d.values(block, name)) == 0 {
		d.remove(block, name)
		value = "[ " + value + " ]"
	}
	d.set(block, name, value)
}

// add writes a field at the end of a block, in the block's own layout.
func (d *document) add(block path, field string) {
	b := block(d)
	insert := func(at int, text string) { d.splice(config.Range{Start: at, End: at}, text) }
	if b.Start < 0 {
		if d.Text != "" && !strings.HasSuffix(d.Text, "\n") {
			field = "\n" + field
		}
		insert(b.End, field+"\n")
		return
	}
	closer := b.End - 1
	indent, isFirst := d.indentOf(closer)
	switch {
	case isFirst:
		inner := indent + "  "
		if len(b.Fields) > 0 {
			if theirs, ok := d.indentOf(b.Fields[0].Start); ok {
				inner = theirs
			}
		}
		insert(closer-len(indent), inner+field+"\n")
	case d.Text[closer-1] == ' ':
		insert(closer, field+" ")
	default:
		insert(closer, " "+field+" ")
	}
}

// indentOf returns what precedes an offset on its line, and whether that is blank.
func (d *document) indentOf(offset int) (string, bool) {
	before := d.Text[strings.LastIndexByte(d.Text[:offset], '\n')+1 : offset]
	return before, strings.Trim(before, " \t") == ""
}

// remove deletes every mention of a field.
func (d *document) remove(block path, name string) {
	for _, f := range slices.Backward(block(d).Fields) {
		if f.Name == name {
			d.cut(f.Range)
		}
	}
}

// removeValue deletes the i-th value of a field.
func (d *document) removeValue(block path, name string, i int) {
	for _, f := range block(d).Fields {
		switch {
		case f.Name != name:
			continue
		case i >= len(f.Values):
			i -= len(f.Values)
			continue
		case !f.IsList:
			d.cut(f.Range)
		case i < len(f.Values)-1:
			d.cut(config.Range{Start: f.Values[i].Start, End: f.Values[i].Comma.End})
		case i > 0:
			d.cut(config.Range{Start: f.Values[i-1].Comma.Start, End: f.Values[i].End})
		default:
			d.cut(f.Values[i].Range)
		}
		return
	}
}

// cut deletes a range with the space that it leaves, and its line if that held nothing else.
func (d *document) cut(r config.Range) {
	indent, isFirst := d.indentOf(r.Start)
	after := strings.TrimLeft(d.Text[r.End:], " \t")
	switch {
	case d.commentsIn(r) != "":
	case isFirst && strings.HasPrefix(after, "\n"):
		r = config.Range{Start: r.Start - len(indent), End: len(d.Text) - len(after) + 1}
	case strings.HasPrefix(after, "\n"):
		r.Start = len(strings.TrimRight(d.Text[:r.Start], " \t"))
	case isFirst || strings.ContainsRune(" \t[{<", rune(d.Text[r.Start-1])):
		r.End = len(d.Text) - len(after)
	case len(after) == len(d.Text[r.End:]) && !strings.HasPrefix(after, "]"):
		d.replace(r, " ") // its neighbours must not run together
		return
	}
	d.replace(r, "")
}

// replace keeps the comments that were in the range.
func (d *document) replace(r config.Range, text string) { d.splice(r, text+d.commentsIn(r)) }

func (d *document) commentsIn(r config.Range) string {
	var kept strings.Builder
	for _, c := range d.Comments {
		if c.Start >= r.Start && c.End <= r.End {
			kept.WriteString(" " + d.Text[c.Start:c.End] + "\n")
		}
	}
	return kept.String()
}

func (d *document) splice(r config.Range, text string) {
	if d.err != nil {
		return
	}
	var edited *config.Outline
	if edited, d.err = config.ParseOutline(d.name, []byte(d.Text[:r.Start]+text+d.Text[r.End:])); d.err == nil {
		d.Outline = edited
	}
}
