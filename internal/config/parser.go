package config

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"neso/internal/infer"
	"neso/internal/lazy"
	"neso/internal/pb"
)

// A parser reads the protobuf text format as the C++ library does. Go's
// prototext keeps no positions, words its errors unstably on purpose, and
// refuses some spellings that the C++ library takes.
//
// It recurses only as deep as the schema, which has no cycle.
type parser struct {
	*source
	next     token // not yet consumed
	consumed int   // where the token before next ends
	// err is the lexer's. It reads as the end of the file, and outranks whatever
	// the parser makes of that.
	err error
}

var jsonStart = lazy.Regexp(`^\s*\{\s*["}]`)

// parseText parses s.text and fills in s.places.
func parseText(s *source) (*pb.ModelConfig, error) {
	if jsonStart().MatchString(s.text) {
		return nil, s.errorAt(strings.IndexByte(s.text, '{'), `this is JSON, and a .pbtxt file is in protobuf text format; drop the outer braces and the quotes around field names and enum values, as in: input { name: "x" data_type: TYPE_FP32 }`)
	}
	cfg := &pb.ModelConfig{}
	p := parser{source: s}
	p.advance()
	var err error
	for err == nil && p.next.kind != endToken {
		err = p.field(cfg.ProtoReflect(), "")
	}
	if p.err != nil && (err == nil || p.next.kind == endToken) {
		err = p.err
	}
	if err != nil {
		return nil, err
	}
	return cfg, nil
}

func (p *parser) advance() token {
	current := p.next
	p.consumed = current.end
	if p.err == nil {
		if p.next, p.err = p.scan(current.end); p.err != nil {
			p.next = token{span: span{current.end, current.end}}
		}
	}
	return current
}

func (p *parser) accept(symbol string) bool {
	if !p.next.is(symbol) {
		return false
	}
	p.advance()
	return true
}

// insert returns an error whose fix is to add text after the last token.
func (p *parser) insert(text, format string, args ...any) error {
	return p.fixAt(span{p.consumed, p.consumed}, text, format, args...)
}

// field parses one field of m, which is at the path parent.
func (p *parser) field(m protoreflect.Message, parent string) error {
	fd, err := p.fieldName(m, parent)
	if err != nil {
		return err
	}
	name := p.advance()
	path := join(parent, fd.TextName())
	switch {
	case p.accept(":"):
	case p.next.is("="):
		return p.fixAt(span{name.end, p.next.end}, ":", "a field's name is followed by ':', not '='")
	case fd.Message() == nil:
		return p.insert(":", "'%s' needs a ':' before its value", fd.Name())
	}

	isRepeated := fd.Cardinality() == protoreflect.Repeated
	switch {
	case isRepeated && p.accept("["):
		err = p.list(m, fd, path)
	case p.next.is("["):
		err = p.errorAt(p.next.start, "'%s' takes one value, not a list; remove the square brackets", fd.Name())
	case isRepeated && p.next.is("(") && fd.Message() == nil:
		err = p.errorAt(p.next.start, "a list goes in square brackets, as in: %s: [ 1, 2 ]", fd.Name())
	default:
		err = p.value(m, fd, path)
	}
	if err != nil {
		return err
	}

	if earlier, ok := p.places[path]; ok && isRepeated {
		p.places[path] = place{earlier.span, true}
	} else {
		p.places[path] = place{span: span{name.start, p.consumed}}
	}
	if !p.accept(";") {
		p.accept(",")
	}
	return nil
}

// fieldName returns the field that the next token names, if m can still take it.
func (p *parser) fieldName(m protoreflect.Message, parent string) (protoreflect.FieldDescriptor, error) {
	name, fields := p.next, m.Descriptor().Fields()
	fd := fields.ByName(protoreflect.Name(name.text))
	switch {
	case name.kind == stringToken && fd != nil:
		return nil, p.fixAt(name.span, name.text, "a field's name takes no quotes")
	case name.is("}") || name.is("]"):
		return nil, p.errorAt(name.start, "%v closes nothing here; check the braces and brackets before it", name)
	case name.kind != wordToken && m.Descriptor().IsMapEntry():
		return nil, p.errorAt(name.start, "expected 'key' or 'value', found %v; %s", name, entryForm(m.Descriptor()))
	case name.kind != wordToken || !protoreflect.Name(name.text).IsValid():
		return nil, p.errorAt(name.start, "expected a field's name, found %v; a list is written in square brackets, with commas", name)
	case fd == nil:
		cause, fix := unknownField(m.Descriptor(), parent, name.text)
		if fix == "" {
			return nil, p.errorAt(name.start, "%s", cause)
		}
		return nil, p.fixAt(name.span, fix, "%s", cause)
	case fd.Cardinality() != protoreflect.Repeated && m.Has(fd):
		// As in C++, a scalar that was given its default value may be given again.
		return nil, p.errorAt(name.start, "%v is set twice, first at %s; keep one", name, p.locate(join(parent, name.text)))
	}
	if err := checkOneof(m, fd); err != nil {
		return nil, p.errorAt(name.start, "%v", err)
	}
	return fd, nil
}

func checkOneof(m protoreflect.Message, fd protoreflect.FieldDescriptor) error {
	if oneof := fd.ContainingOneof(); oneof != nil {
		if other := m.WhichOneof(oneof); other != nil {
			return fmt.Errorf("'%s' cannot be set together with '%s'; keep one", fd.Name(), other.Name())
		}
	}
	return nil
}

// list parses what follows an opening bracket.
func (p *parser) list(m protoreflect.Message, fd protoreflect.FieldDescriptor, path string) error {
	if p.accept("]") {
		return nil
	}
	for {
		if err := p.value(m, fd, path); err != nil {
			return err
		}
		separator := p.next
		switch {
		case p.accept("]"):
			return nil
		case p.accept(","):
			if p.next.is("]") {
				return p.fixAt(separator.span, "", "a list cannot end with a comma")
			}
		case p.startsValue(fd):
			return p.insert(",", "the items of '%s' need commas between them", fd.Name())
		default:
			return p.insert(" ]", "the list of '%s' is not closed before %v", fd.Name(), p.next)
		}
	}
}

func (p *parser) startsValue(fd protoreflect.FieldDescriptor) bool {
	if fd.Message() != nil {
		return p.next.is("{") || p.next.is("<")
	}
	return p.next.is("-") || p.next.kind == wordToken && !protoreflect.Name(p.next.text).IsValid()
}

// value parses one value, and sets it in m or appends it.
func (p *parser) value(m protoreflect.Message, fd protoreflect.FieldDescriptor, path string) error {
	switch {
	case fd.IsMap():
		return p.mapEntry(m.Mutable(fd).Map(), fd, path)
	case fd.IsList() && fd.Message() != nil:
		list := m.Mutable(fd).List()
		path = index(path, list.Len())
		return p.message(list.AppendMutable().Message(), fd, path)
	case fd.Message() != nil:
		return p.message(m.Mutable(fd).Message(), fd, path)
	}
	value, err := p.scalar(fd)
	switch {
	case err != nil:
		return err
	case fd.IsList():
		m.Mutable(fd).List().Append(value)
	default:
		m.Set(fd, value)
	}
	return nil
}

func (p *parser) message(m protoreflect.Message, fd protoreflect.FieldDescriptor, path string) error {
	open, closer := p.next, "}"
	switch {
	case p.accept("{"):
	case p.accept("<"):
		closer = ">"
	case open.kind == stringToken && m.Descriptor().Fields().ByName("string_value") != nil:
		return p.fixAt(open.span, "{ string_value: "+p.text[open.start:open.end]+" }", "a parameter's value is a block")
	default:
		return p.errorAt(open.start, "'%s' is a block, so expected '{', found %v", fd.Name(), open)
	}
	for !p.accept(closer) {
		if p.next.kind == endToken || p.next.is("]") {
			return p.errorAt(open.start, "the %v of '%s' is not closed; add a '%s' at the end of its block", open, fd.Name(), closer)
		}
		if err := p.field(m, path); err != nil {
			return err
		}
	}
	p.places[path] = place{span: span{open.start, p.consumed}}
	return nil
}

// mapEntry parses a key and value block. The last entry with a key wins.
func (p *parser) mapEntry(entries protoreflect.Map, fd protoreflect.FieldDescriptor, path string) error {
	// The key may come last, so the entry's fields get their paths only afterwards.
	outer := p.places
	p.places = map[string]place{}
	entry := dynamicpb.NewMessage(fd.Message())
	err := p.message(entry, fd, path)
	inner := p.places
	p.places = outer
	if err != nil {
		return err
	}
	key := entry.Get(fd.MapKey()).MapKey()
	for innerPath, at := range inner {
		outer[index(path, key.Interface())+strings.TrimPrefix(innerPath, path)] = at
	}
	value := entry.Get(fd.MapValue())
	if fd.MapValue().Message() != nil {
		generated := entries.NewValue()
		proto.Merge(generated.Message().Interface(), value.Message().Interface())
		value = generated
	}
	entries.Set(key, value)
	return nil
}

func (p *parser) scalar(fd protoreflect.FieldDescriptor) (protoreflect.Value, error) {
	first := p.next
	text := ""
	if p.accept("-") {
		text = "-"
	}
	last := p.next
	switch {
	case last.kind == wordToken:
		text += p.advance().text
	case first.kind == stringToken:
		var joined strings.Builder
		for p.next.kind == stringToken {
			joined.WriteString(p.advance().text)
		}
		text = joined.String()
	default:
		return protoreflect.Value{}, p.errorAt(first.start, "'%s' needs %s, found %v", fd.Name(), expectation(fd), last)
	}

	written := span{first.start, p.consumed}
	isQuoted, wantsQuotes := first.kind == stringToken, fd.Kind() == protoreflect.StringKind
	if wantsQuotes && !isQuoted {
		// An unquoted name may hold characters that end a token.
		rest := p.text[written.end:]
		written.end += strings.IndexAny(rest+"\n", " \t\n,;}]#")
		return protoreflect.Value{}, p.valueError(written, `"`+p.text[written.start:written.end]+`"`, fmt.Sprintf("'%s' needs a string in quotes", fd.Name()))
	}
	value, bad := parseScalar(fd, text)
	if bad != nil {
		return value, p.valueError(written, bad.fix, bad.cause)
	}
	if isQuoted && !wantsQuotes {
		return value, p.valueError(written, text, fmt.Sprintf("%s takes no quotes as the value of '%s'", infer.Quote(text), fd.Name()))
	}
	return value, nil
}

// valueError reports a value that is already consumed, and so comes before
// anything that the lexer has tripped on since.
func (p *parser) valueError(written span, fix, cause string) error {
	p.err = nil
	if fix == "" {
		return p.errorAt(written.start, "%s", cause)
	}
	return p.fixAt(written, fix, "%s", cause)
}

func join(parent, name string) string {
	if parent == "" {
		return name
	}
	return parent + "." + name
}

// index returns the path of a list's item or a map's entry.
func index(path string, key any) string { return fmt.Sprintf("%s[%v]", path, key) }
