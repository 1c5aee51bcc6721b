package chat

import "strings"

const (
	spaces = " \t\r\n"
	// maxMalformed ends the search for calls, since each false start may read all that follows it.
	maxMalformed = 32
)

// A Parser separates one choice's content from its tool calls. How the text is cut into
// pieces makes no difference. What is not a well-formed call to an offered tool is content.
type Parser struct {
	prompt *Prompt
	// held may yet be a call, or the whitespace before one, which is dropped.
	held string
	// inCall says that held has the start of one.
	inCall                bool
	sawContent, afterCall bool
	calls, malformed      int
}

// NewParser returns a parser for one choice. Without tools, it passes text through.
func (p *Prompt) NewParser() *Parser { return &Parser{prompt: p} }

func (p *Parser) passesText() bool { return p.prompt.calls == nil || p.malformed == maxMalformed }

// Feed takes the next text, and returns what is now certain. Calls come whole, with an ID.
func (p *Parser) Feed(text string) (content string, calls []ToolCall) {
	if p.passesText() {
		return text, nil
	}
	p.held += text
	// A long call is not parsed again for each token that cannot end it.
	if p.inCall && len(p.held) > 64 && !strings.ContainsAny(text, "}]>") {
		return "", nil
	}
	return p.drain(false)
}

// Finish returns what was held back.
func (p *Parser) Finish() (content string, calls []ToolCall) {
	if p.passesText() {
		return "", nil
	}
	return p.drain(true)
}

func (p *Parser) drain(final bool) (_ string, calls []ToolCall) {
	var content strings.Builder
	emit := func(size int) {
		if size > 0 {
			content.WriteString(p.held[:size])
			p.held, p.sawContent, p.afterCall = p.held[size:], true, false
		}
	}
	trimmed := func(size int) int { return len(strings.TrimRight(p.held[:size], spaces)) }
	for {
		start, body := p.nextCall()
		if p.inCall = start >= 0; !p.inCall {
			break
		}
		emit(trimmed(start))
		found, rest, state := p.prompt.readCalls(body, p.bare(body), final)
		switch state {
		case incomplete:
			return content.String(), calls
		case malformed:
			if p.malformed++; p.passesText() {
				emit(len(p.held))
				return content.String(), calls
			}
			emit(max(len(p.held)-len(body), len(p.held)-len(strings.TrimLeft(p.held, spaces))+1))
		case complete:
			p.held, p.afterCall = rest, true
			for _, call := range found {
				if p.calls++; p.calls == 1 || !p.prompt.singleCall {
					call.ID = p.prompt.calls.newID()
					calls = append(calls, call)
				}
			}
		}
	}
	switch {
	case !final:
		emit(trimmed(len(p.held) - p.undecided()))
	case !p.afterCall || strings.Trim(p.held, spaces+";") != "":
		emit(len(p.held))
	}
	return content.String(), calls
}

// skipSeparators returns what is held after whitespace, and after a semicolon between calls.
func (p *Parser) skipSeparators() string {
	if p.afterCall {
		return strings.TrimLeft(p.held, spaces+";")
	}
	return strings.TrimLeft(p.held, spaces)
}

// bare reports whether body has no marker before it.
func (p *Parser) bare(body string) bool { return len(body) == len(p.skipSeparators()) }

// nextCall returns where in held a call may begin, or -1, and the text after its marker.
func (p *Parser) nextCall() (start int, body string) {
	syntax, first := p.prompt.calls, p.skipSeparators()
	if syntax.leading && !p.sawContent && first != "" && (first[0] == '{' || first[0] == '[') {
		return 0, first
	}
	before, body, found := strings.Cut(p.held, syntax.marker)
	if !found || syntax.marker == "" {
		return -1, ""
	}
	return len(before), body
}

// undecided returns how much of the end of held may yet turn out to open a call.
func (p *Parser) undecided() int {
	if p.skipSeparators() == "" {
		return len(p.held)
	}
	marker := p.prompt.calls.marker
	for size := len(marker) - 1; size > 0; size-- {
		if strings.HasSuffix(p.held, marker[:size]) {
			return size
		}
	}
	return 0
}
