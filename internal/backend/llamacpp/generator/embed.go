package generator

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync/atomic"

	"neso/internal/infer"
	"neso/internal/native/llama"
)

// embedSequences bounds the inputs of one batch.
const embedSequences = 32

// An embedding is one input on its way to a vector.
type embedding struct {
	ctx    context.Context
	tokens []int32
	// decoded counts the tokens that vector covers so far.
	decoded int
	vector  []float32
	result  chan error
}

// An embedder batches inputs in a context of its own, since pooling changes the graph.
// It belongs to the loop, and takes turns with generation.
type embedder struct {
	runner  *runner
	pooling int
	// Only the first in the queue may be partly decoded, and it is always sequence 0.
	queue   []*embedding
	context *llama.Context
	size    int
	bytes   atomic.Int64
}

// Embed returns the pooled vector of tokens, cut to dimensions unless that is 0, of length 1.
func (g *Generator) Embed(ctx context.Context, tokens []int32, dimensions int) ([]float32, error) {
	switch {
	case g.embedder.pooling == llama.LLAMA_POOLING_TYPE_RANK:
		return nil, infer.Errorf(infer.Unsupported, "the model is a reranker, and has no embeddings")
	case len(tokens) == 0:
		return nil, infer.Invalidf("the input is empty")
	case len(tokens) > g.info.ContextLength:
		return nil, infer.Invalidf("the input has %d tokens, and the model's context length is %d tokens; shorten the input", len(tokens), g.info.ContextLength)
	case dimensions < 0 || dimensions > g.info.EmbeddingLength:
		return nil, infer.Invalidf("dimensions must be from 1 to %d, not %d", g.info.EmbeddingLength, dimensions)
	}
	if err := checkTokens("the input", tokens, g.info.VocabularySize); err != nil {
		return nil, err
	}
	e := &embedding{ctx: ctx, tokens: slices.Clone(tokens), vector: make([]float32, g.info.EmbeddingLength), result: make(chan error, 1)}
	if err := g.loop.send(ctx, func() { g.embedder.queue = append(g.embedder.queue, e) }); err != nil {
		return nil, err
	}
	select {
	case err := <-e.result:
		if err != nil {
			return nil, err
		}
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-g.loop.done:
		return nil, errClosed
	}
	g.loop.scheduler.reporter.flush()
	if dimensions > 0 {
		e.vector = e.vector[:dimensions]
	}
	return e.vector, normalize(e.vector)
}

func normalize(vector []float32) error {
	squares := 0.0
	for _, x := range vector {
		squares += float64(x) * float64(x)
	}
	if math.IsNaN(squares) || math.IsInf(squares, 0) {
		return errors.New("the embedding is not finite; the model's weights may be corrupt")
	}
	length := max(math.Sqrt(squares), 1e-12)
	for i, x := range vector {
		vector[i] = float32(float64(x) / length)
	}
	return nil
}

func (m *embedder) sweep() {
	m.queue = slices.DeleteFunc(m.queue, func(e *embedding) bool { return e.ctx.Err() != nil })
}

// step decodes about budget tokens, and reports whether there were any. An encoder's
// input cannot be split, and may be longer.
func (m *embedder) step(s *scheduler, budget int) bool {
	if m.sweep(); len(m.queue) == 0 {
		return false
	}
	spans, err := m.decode(s, budget)
	if broken := s.verify(); broken != nil {
		err = broken
	}
	if err != nil {
		m.drop()
		if !errors.Is(err, llama.ErrInterrupted) {
			m.failAll(err)
		}
		return true
	}
	for i, span := range spans {
		e := m.queue[i]
		m.pool(e, m.context.Pooled(i), len(span.Tokens))
		if e.decoded == len(e.tokens) {
			s.tally.PromptTokens += int64(len(e.tokens))
			s.reporter.collect(s, true)
			e.result <- nil
		}
	}
	if first := m.queue[0]; first.decoded == len(first.tokens) {
		m.queue = slices.Delete(m.queue, 0, len(spans))
	}
	return true
}

func (m *embedder) decode(s *scheduler, budget int) ([]llama.Span, error) {
	if s.broken != nil {
		return nil, s.broken
	}
	first := m.queue[0]
	if err := m.reserve(len(first.tokens)); err != nil {
		return nil, err
	}
	rest := first.tokens[first.decoded:]
	if !m.runner.model.Encoder {
		rest = rest[:min(len(rest), budget)]
	}
	spans := []llama.Span{{Start: first.decoded, Tokens: rest}}
	budget = min(budget-len(rest), m.size-len(first.tokens))
	for _, e := range m.queue[1:min(len(m.queue), embedSequences)] {
		if budget -= len(e.tokens); budget < 0 {
			break
		}
		spans = append(spans, llama.Span{Sequence: len(spans), Tokens: e.tokens})
	}
	for sequence := 0; m.context.HasCache() && sequence < embedSequences; sequence++ {
		if sequence > 0 || first.decoded == 0 {
			m.context.Truncate(sequence, 0)
		}
	}
	s.interrupt.Set(false)
	return spans, m.runner.decodeIn(m.context, spans)
}

// pool folds in the library's pooling of the next count tokens.
func (m *embedder) pool(e *embedding, pooled []float32, count int) {
	switch {
	case m.pooling == llama.LLAMA_POOLING_TYPE_MEAN:
		for i, x := range pooled {
			e.vector[i] += x * float32(count) / float32(len(e.tokens))
		}
	case m.pooling == llama.LLAMA_POOLING_TYPE_LAST || e.decoded == 0:
		copy(e.vector, pooled)
	}
	e.decoded += count
}

// reserve readies a context for an input of so many tokens.
func (m *embedder) reserve(tokens int) (err error) {
	options := m.runner.options
	if m.context != nil && tokens <= m.size {
		return nil
	}
	m.drop()
	if err := m.runner.prepare(); err != nil {
		return err
	}
	m.size = (tokens + fullBatch - 1) / fullBatch * fullBatch
	options.Tokens, options.Sequences, options.Pooling = m.size, embedSequences, m.pooling
	if m.runner.model.Encoder {
		options.Batch = m.size
	}
	if m.context, err = m.runner.model.NewContext(options); err == nil {
		m.bytes.Store(m.context.Bytes)
	}
	return err
}

// drop frees the context. An input that was begun starts again.
func (m *embedder) drop() {
	if m.context != nil {
		m.context.Close()
		m.context = nil
	}
	if m.bytes.Store(0); len(m.queue) > 0 {
		m.queue[0].decoded = 0
		clear(m.queue[0].vector)
	}
}

func (m *embedder) failAll(err error) {
	for _, e := range m.queue {
		e.result <- err
	}
	m.queue = nil
}
