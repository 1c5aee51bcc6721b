package language

import (
	"context"
	"errors"
	"fmt"
)

const (
	// The two prompts that show a tokenizer's rate and a template's overhead have so many words.
	// The longer is kept within the length asked for, even at a token for each byte.
	shortProbe, leastLongProbe, mostLongProbe = 4, 12, 256
	probeTokens                               = 2
)

func (t *Target) calibrate(ctx context.Context, dialects []dialect) error {
	opening := t.prompts.madeUp(shortProbe)
	short, err := t.chooseDialect(ctx, dialects, opening)
	if err != nil {
		return err
	}
	o := &t.options
	if short.prompt == unknown || short.output == unknown && o.Output.Mean > 0 {
		t.notes = append(t.notes, "The server does not count all tokens, so they are estimated: one for each word, and at least one for each chunk of a stream.")
	}
	if len(o.Prompts) > 0 {
		t.notes = append(t.notes, fmt.Sprintf("The prompts repeat after %d, and the server may then find them in its cache.", len(o.Prompts)))
	}
	scale := scale{perWord: 1}
	if short.prompt != unknown && (len(o.Prompts) == 0 || o.Prefixes > 0) {
		words := min(max(o.Prompt.Mean/wordBytes, leastLongProbe), mostLongProbe)
		// They begin alike, since a first word has no space before it and may be two tokens.
		long, err := t.probe(ctx, opening+" "+t.prompts.madeUp(words-shortProbe))
		if err != nil {
			return err
		}
		if long.prompt > short.prompt {
			scale.perWord = float64(long.prompt-short.prompt) / float64(words-shortProbe)
			scale.overhead = float64(long.prompt) - scale.perWord*float64(words)
		}
		if least := scale.tokens(fewestWords); len(o.Prompts) == 0 && least > o.Prompt.Mean {
			t.notes = append(t.notes, fmt.Sprintf("Prompts have %d tokens, not %d: that is what the server adds to them, and %d words to tell them apart.", least, o.Prompt.Mean, fewestWords))
		}
	}
	t.prompts.setScale(scale)
	return nil
}

// chooseDialect returns the answer to a short prompt, or else the first dialect's error.
func (t *Target) chooseDialect(ctx context.Context, dialects []dialect, prompt string) (*answer, error) {
	var first error
	for _, d := range dialects {
		t.route = d.route
		a, err := t.probe(ctx, prompt)
		if err == nil {
			if d.note != "" {
				t.notes = append(t.notes, d.note)
			}
			return a, nil
		}
		if first == nil {
			first = err
		}
		if !isRefusal(err) {
			break
		}
	}
	return nil, first
}

func (t *Target) probe(ctx context.Context, prompt string) (*answer, error) {
	bounded, cancel := context.WithTimeout(ctx, t.options.Timeout)
	defer cancel()
	r := request{[]string{prompt}, min(probeTokens, t.options.Output.Mean)}
	if _, set := t.options.Extra[minTokens]; set {
		r.maxTokens = t.options.Output.Mean
	}
	a := new(answer)
	a.reset()
	err := t.route.ask(bounded, r, a)
	if err != nil && ctx.Err() == nil && errors.Is(bounded.Err(), context.DeadlineExceeded) {
		return nil, fmt.Errorf("there was no answer within %v; raise --request-timeout if the model is that slow", t.options.Timeout)
	}
	return a, err
}
