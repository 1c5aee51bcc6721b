package generator

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"neso/internal/llm"
	"neso/internal/native/llama"
)

// A fakeVocabulary is pieces. Those in angle brackets are special, and <end> ends.
type fakeVocabulary []string

func (v fakeVocabulary) Size() int                { return len(v) }
func (v fakeVocabulary) Piece(token int32) string { return v[token] }
func (v fakeVocabulary) Ends(token int32) bool    { return v[token] == "<end>" }
func (v fakeVocabulary) Special(token int32) bool { return v[token][0] == '<' }

var letters = fakeVocabulary{"a", "b", "c", "d", "e", "f", "g", "h"}

// successor depends on every token before it, so any mistake in the cache shows in the text.
func successor(tokens []int32) int32 {
	hash := uint32(2166136261)
	for _, token := range tokens {
		hash = (hash ^ uint32(token)) * 16777619
	}
	return int32(hash >> 13 % uint32(len(letters)))
}

func continuation(prompt []int32, count int) (text string) {
	tokens := slices.Clone(prompt)
	for range count {
		tokens = append(tokens, successor(tokens))
		text += letters[tokens[len(tokens)-1]]
	}
	return text
}

// tokenTime is what a fakeDecoder takes for each token.
const tokenTime = time.Millisecond

// A fakeDecoder keeps its own books, and panics where llama.cpp would fail or go wrong.
type fakeDecoder struct {
	size      int
	slots     [][]*int32
	recurrent bool
	logits    map[int][]float32
	interrupt *llama.Interrupt
	failNext  error

	sizes, batches []int
}

func (d *fakeDecoder) Resize(cells, slots int) error {
	if cells < d.size || slots < len(d.slots) {
		panic("shrunk")
	}
	d.size, d.sizes = cells, append(d.sizes, cells)
	d.slots = append(d.slots, make([][]*int32, slots-len(d.slots))...)
	return nil
}

func (d *fakeDecoder) Drop()                      { d.size, d.slots = 0, nil }
func (d *fakeDecoder) Logits(index int) []float32 { return d.logits[index] }

func (d *fakeDecoder) CanResume(slot, length int) bool {
	return !d.recurrent || length == len(d.slots[slot])
}

func (d *fakeDecoder) Truncate(slot, length int) {
	if length > 0 && !d.CanResume(slot, length) {
		panic("rewound a recurrent state")
	}
	d.slots[slot] = d.slots[slot][:length]
}

func (d *fakeDecoder) Share(from, to, length int) {
	if len(d.slots[to]) > 0 || !d.CanResume(from, length) {
		panic("shared wrongly")
	}
	d.slots[to] = slices.Clone(d.slots[from][:length])
}

func (d *fakeDecoder) Decode(spans []llama.Span) (err error) {
	if err, d.failNext = d.failNext, nil; err != nil {
		return err
	}
	d.logits = map[int][]float32{}
	count := 0
	for _, span := range spans {
		if span.Start != len(d.slots[span.Sequence]) || len(span.Tokens) == 0 {
			panic(fmt.Sprintf("%+v follows %d tokens", span, len(d.slots[span.Sequence])))
		}
		for _, token := range span.Tokens {
			if time.Sleep(tokenTime); d.interrupt.Raised() {
				return llama.ErrInterrupted
			}
			d.slots[span.Sequence] = append(d.slots[span.Sequence], &token)
		}
		if count += len(span.Tokens); span.Output {
			var tokens []int32
			for _, token := range d.slots[span.Sequence] {
				tokens = append(tokens, *token)
			}
			d.logits[count-1] = make([]float32, len(letters))
			d.logits[count-1][successor(tokens)] = 1
		}
	}
	d.batches = append(d.batches, count)
	if count > fullBatch {
		panic("the batch is too large")
	}
	cells := map[*int32]bool{}
	for _, slot := range d.slots {
		for _, cell := range slot {
			cells[cell] = true
		}
	}
	if len(cells) > d.size {
		panic("the cache overflowed")
	}
	return nil
}

// A rig is a loop over a fakeDecoder, for use in a synctest bubble.
type rig struct {
	*loop
	*fakeDecoder
	contextLength int
}

func newRig(t *testing.T, o Options, recurrent bool) *rig {
	o, err := o.complete(4096)
	if err != nil {
		t.Fatal(err)
	}
	d := &fakeDecoder{recurrent: recurrent}
	l := newLoop(d, o)
	d.interrupt = &l.scheduler.interrupt
	go l.run(func() {})
	t.Cleanup(l.stop)
	return &rig{l, d, o.ContextLength}
}

func (r *rig) Generate(ctx context.Context, request Request, emit func(Update) error) error {
	j, err := prepare(request, newLexicon(letters), r.contextLength)
	if err != nil {
		return err
	}
	return r.generate(ctx, j, emit)
}

func greedy(prompt []int32, maxTokens int) Request {
	s := llm.DefaultSampling()
	s.Temperature, s.MaxTokens = 0, &maxTokens
	return Request{Prompt: prompt, Sampling: s}
}

type outcome struct {
	texts, finishes []string
	cached, updates int
	// first and last are the times of updates since the request, and gap the longest between two.
	first, last, gap time.Duration
	err              error
}

func collect(ctx context.Context, generate func(context.Context, Request, func(Update) error) error, request Request) outcome {
	o := outcome{texts: make([]string, request.Sampling.N), finishes: make([]string, request.Sampling.N)}
	start := time.Now()
	o.err = generate(ctx, request, func(u Update) error {
		now := time.Since(start)
		if o.updates++; o.updates == 1 {
			o.first, o.last = now, now
		}
		o.cached, o.gap, o.last = u.CachedTokens, max(o.gap, now-o.last), now
		for i, d := range u.Choices {
			o.texts[i], o.finishes[i] = o.texts[i]+d.Text, d.Finish
		}
		return nil
	})
	return o
}
