package openai

import (
	"encoding/json"
	"unicode/utf8"

	"neso/internal/llm"
	"neso/internal/llm/chat"
	"neso/internal/tensor"
)

// A delta is what one choice has gained. In a stream it opens the choice, finishes it,
// or has content; added up, deltas are the whole choice.
type delta struct {
	choice int
	opens  bool
	finish string

	text  []byte
	calls []chat.ToolCall
	steps []llm.Step
	// callsBefore counts the choice's earlier calls, and offset its earlier tokens' characters.
	callsBefore, offset int
}

func (d *delta) add(next *delta) {
	d.choice, d.finish = next.choice, next.finish
	d.text, d.calls, d.steps = append(d.text, next.text...), append(d.calls, next.calls...), append(d.steps, next.steps...)
}

// A choice is what a generation has to remember of one.
type choice struct {
	opened, finished bool
	parser           *chat.Parser
	// unfinished has the first bytes of a character that the last text ended inside.
	unfinished    []byte
	calls, offset int
	tokens        int64
}

// A generation turns a model's responses into deltas.
type generation struct {
	*batch
	job     *job
	choices []choice // each prompt's, one prompt after another
	usages  []usage  // by prompt
	// emit may not keep the delta or its text.
	emit    func(*delta)
	scratch delta
}

func newGeneration(j *job, b *batch) *generation {
	return &generation{batch: b, job: j, choices: make([]choice, len(j.prompts)*j.choices), usages: make([]usage, len(j.prompts))}
}

func (g *generation) send(d delta) {
	g.scratch = d // so that a token allocates nothing
	g.emit(&g.scratch)
}

// step waits for one response, and emits what it adds.
func (g *generation) step() error {
	a, err := g.next()
	if err != nil {
		return err
	}
	defer a.Release()
	n := g.job.choices
	first, used := a.prompt*n, &g.usages[a.prompt]
	used.takePrompt(a.Outputs)
	counts := tensor.Find(a.Outputs, llm.NumOutputTokens)
	texts, reasons, logprobs := elementsOf(a.Outputs, llm.TextOutput), elementsOf(a.Outputs, llm.FinishReason), elementsOf(a.Outputs, llm.Logprobs)
	for i := range n {
		if tokens, ok := countAt(counts, i); ok {
			used.completion.add(tokens)
			g.choices[first+i].tokens += tokens
		}
		if err := g.advance(first+i, texts.next(), logprobs.next(), reasons.next()); err != nil {
			return err
		}
	}
	if texts.next() != nil {
		return g.model.failed("gave more than %d elements in '%s'; it must give one for each choice", n, llm.TextOutput)
	}
	if a.Final {
		return g.endPrompt(first)
	}
	return nil
}

// advance takes a choice's elements of one response. Those that it lacks are nil.
func (g *generation) advance(index int, text, logprobs, reason []byte) error {
	c := &g.choices[index]
	if c.finished {
		if len(text) > 0 {
			return g.model.failed("wrote more text after a choice's '%s'; that must be '%s' until the end", llm.FinishReason, llm.Unfinished)
		}
		return nil
	}
	if text != nil {
		g.open(index)
	}
	d := delta{choice: index, text: c.wholeCharacters(text)}
	if g.job.logprobs != nil && len(logprobs) > 0 {
		var steps []llm.Step
		if err := json.Unmarshal(logprobs, &steps); err != nil {
			return g.model.failed("gave '%s' that cannot be read: %w", llm.Logprobs, err)
		}
		d.steps = steps
	}
	if c.parser != nil && len(d.text) > 0 {
		content, calls := c.parser.Feed(string(d.text))
		d.text, d.calls = []byte(content), calls
	}
	g.addContent(d)

	switch string(reason) {
	case llm.Stopped, llm.OutOfTokens:
		g.finish(index, string(reason))
	case "abort", "error":
		return g.model.failed("gave up, with the '%s' '%s'; its log may have the cause", llm.FinishReason, string(reason))
	}
	return nil
}

func (g *generation) open(index int) {
	c, j := &g.choices[index], g.job
	if c.opened {
		return
	}
	c.opened = true
	if j.newParser != nil {
		c.parser = j.newParser()
	}
	if j.announcesChoices {
		g.send(delta{choice: index, opens: true})
	}
	if j.echo {
		g.addContent(delta{choice: index, text: []byte(j.prompts[index/j.choices].text)})
	}
}

func (g *generation) addContent(d delta) {
	if len(d.text) == 0 && len(d.calls) == 0 && len(d.steps) == 0 {
		return
	}
	g.open(d.choice)
	c := &g.choices[d.choice]
	d.callsBefore, d.offset = c.calls, c.offset
	c.calls += len(d.calls)
	for _, step := range d.steps {
		c.offset += characters(step[0].Text)
	}
	g.send(d)
}

// finish leaves out a character that was never completed.
func (g *generation) finish(index int, reason string) {
	g.open(index)
	c := &g.choices[index]
	if c.parser != nil {
		content, calls := c.parser.Finish()
		g.addContent(delta{choice: index, text: []byte(content), calls: calls})
	}
	if c.calls > 0 && reason == llm.Stopped {
		reason = "tool_calls"
	}
	c.finished = true
	g.send(delta{choice: index, finish: reason})
}

// endPrompt finishes those of a prompt's choices that the model gave no reason for.
func (g *generation) endPrompt(first int) error {
	j := g.job
	for index := first; index < first+j.choices; index++ {
		switch c := &g.choices[index]; {
		case c.finished:
		case !c.opened && index > first:
			return g.model.failed("gave fewer than the %d choices that 'n' asks for", j.choices)
		case j.maxTokens > 0 && c.tokens >= int64(j.maxTokens):
			g.finish(index, llm.OutOfTokens)
		default:
			g.finish(index, llm.Stopped)
		}
	}
	return nil
}

// wholeCharacters completes the character that the last text ended inside, and holds
// back any that this one does.
func (c *choice) wholeCharacters(text []byte) []byte {
	if len(c.unfinished) > 0 {
		text, c.unfinished = append(c.unfinished, text...), nil
	}
	for last := len(text) - 1; last >= 0 && len(text)-last < utf8.UTFMax; last-- {
		if !utf8.RuneStart(text[last]) {
			continue
		}
		if !utf8.FullRune(text[last:]) {
			c.unfinished = append(c.unfinished, text[last:]...)
			return text[:last]
		}
		break
	}
	return text
}

// elements are those of a BYTES output that have yet to be read.
type elements []byte

func elementsOf(outputs []tensor.Tensor, name string) elements {
	if t := tensor.Find(outputs, name); t != nil && t.Type == tensor.Bytes {
		return t.Data
	}
	return nil
}

// next returns nil only at the end.
func (e *elements) next() []byte {
	element, rest, ok := tensor.CutString(*e)
	if !ok {
		return nil
	}
	*e = rest
	return element
}
