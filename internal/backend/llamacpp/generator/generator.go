// Package generator runs one GGUF model on llama.cpp, with continuous batching.
// It knows nothing of tensors or protocols, and expects a process to itself.
package generator

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"

	"neso/internal/cpu"
	"neso/internal/infer"
	"neso/internal/native/libc"
	"neso/internal/native/llama"
)

// Info describes an open model.
type Info struct {
	ContextLength, VocabularySize, EmbeddingLength int
	// EmbedsOnly marks an encoder.
	EmbedsOnly bool
}

// Memory is what a generator holds on the host, in bytes.
type Memory struct {
	// Mapped is the weights that are read from the file, or 0 while parked. Repacked is the
	// copy of the others, and Cache the KV cache with the compute buffers.
	Mapped, Repacked, Cache int64
}

// Total is the sum.
func (m Memory) Total() int64 { return m.Mapped + m.Repacked + m.Cache }

// A Generator is an open model. Its methods may be called concurrently.
type Generator struct {
	options Options
	info    Info
	library *llama.Library
	mapping mapping
	// model is the one that is only mapped. It lasts until Close, and its vocabulary is the one in use.
	model            *llama.Model
	gainsByRepacking bool
	lexicon          *lexicon
	loop             *loop

	// These belong to the loop.
	runner    *runner
	embedder  *embedder
	repacking *repacking

	repacked, offloaded atomic.Int64
	// alive is read-locked while a caller's goroutine uses the vocabulary.
	alive  sync.RWMutex
	closed bool
}

// Open maps the model and readies a small context.
func Open(options Options) (*Generator, error) {
	libc.TuneHeap()
	library, err := llama.Open(options.Library)
	if err != nil {
		return nil, err
	}
	files, err := newMapping(options.Paths)
	if err != nil {
		return nil, err
	}
	model, err := library.LoadModel(context.Background(), options.Paths, llama.ModelOptions{})
	if err != nil {
		return nil, err
	}
	if options, err = options.complete(model.TrainedLength); err != nil {
		model.Close()
		return nil, err
	}

	g := &Generator{
		options: options, library: library, mapping: files, model: model,
		gainsByRepacking: model.GainsByRepacking(), lexicon: newLexicon(model.Vocabulary),
		info:   Info{options.ContextLength, model.Vocabulary.Size(), model.EmbeddingLength, model.Encoder},
		runner: &runner{model: model},
	}
	if g.runner.prepare = g.offload; options.Offload == nil {
		g.runner.throttle = cpu.NewThrottle(options.Threads)
	}
	usualPooling := llama.LLAMA_POOLING_TYPE_LAST
	if model.Encoder {
		usualPooling = llama.LLAMA_POOLING_TYPE_MEAN
	}
	g.embedder = &embedder{runner: g.runner, pooling: cmp.Or(poolings[options.Pooling], max(0, model.Pooling), usualPooling)}
	g.loop = newLoop(g.runner, options)
	g.runner.options = llama.ContextOptions{
		Batch: fullBatch, Threads: options.Threads, CacheType: options.CacheType, Interrupt: &g.loop.scheduler.interrupt,
	}
	g.loop.alsoStep = g.alsoStep
	go func() {
		// The thread is never unlocked, so that it ends with the loop and takes its OpenMP team along.
		runtime.LockOSThread()
		g.loop.run(g.free)
	}()
	if err := g.loop.do(g.ready); err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

// ready makes the first context, unless there is one.
func (g *Generator) ready() error {
	if g.options.Offload != nil {
		defer g.mapping.release() // what was uploaded is not read again
	}
	if g.options.Repack == RepackFirst && g.wantsRepacking() {
		g.startRepacking(0)
		<-g.repacking.loaded
		g.adoptRepacked()
	}
	switch c := g.loop.scheduler.cache; {
	case g.info.EmbedsOnly:
		return g.embedder.reserve(1)
	case c.size == 0:
		if err := c.grow(0, 0); err != nil {
			c.drop()
			return err
		}
	}
	return nil
}

// alsoStep is the loop's work besides generation.
func (g *Generator) alsoStep() bool {
	s, budget := g.loop.scheduler, fullBatch
	if len(s.running) > 0 {
		budget = min(budget, g.options.PrefillChunk)
	}
	embedded := g.embedder.step(s, budget)
	if (embedded || s.answered) && g.wantsRepacking() {
		g.startRepacking(repackDelay)
	}
	g.adoptRepacked()
	return embedded
}

// free releases all but the mapped model.
func (g *Generator) free() {
	g.loop.scheduler.cache.drop()
	g.embedder.drop()
	g.dropRepacked()
	g.dropOffloaded()
}

// Info describes the model.
func (g *Generator) Info() Info { return g.info }

// withVocabulary keeps the model from being freed while use runs.
func withVocabulary[T any](g *Generator, use func() (T, error)) (none T, _ error) {
	g.alive.RLock()
	defer g.alive.RUnlock()
	if g.closed {
		return none, errClosed
	}
	return use()
}

// Tokenize reads special tokens in text as such. With addSpecial it adds those that the
// model expects around a text, such as BOS.
func (g *Generator) Tokenize(text string, addSpecial bool) ([]int32, error) {
	// Counting the tokens of more would take seconds, only to refuse them.
	if limit := min(1<<20+32*g.info.ContextLength, 1<<28); len(text) > limit {
		return nil, infer.Invalidf("the text has %d bytes, which is far more than fits in the model's context length of %d tokens; shorten it",
			len(text), g.info.ContextLength)
	}
	return withVocabulary(g, func() ([]int32, error) {
		tokens, err := g.model.Vocabulary.Tokenize(text, addSpecial)
		if err != nil {
			return nil, infer.Invalidf("%w", err)
		}
		return tokens, nil
	})
}

// Detokenize is the text of tokens.
func (g *Generator) Detokenize(tokens []int32, skipSpecial bool) (string, error) {
	if err := checkTokens("the prompt", tokens, g.info.VocabularySize); err != nil {
		return "", err
	}
	return withVocabulary(g, func() (string, error) { return g.model.Vocabulary.Detokenize(tokens, skipSpecial), nil })
}

// Generate calls emit, on the caller's goroutine, as tokens come, and returns after the update
// that is Done. Tokens that come while emit runs are merged into the next update. An error of
// emit's or ctx's ends the request at once and is returned.
func (g *Generator) Generate(ctx context.Context, request Request, emit func(Update) error) error {
	if g.info.EmbedsOnly {
		return infer.Invalidf("the model is an encoder: it makes embeddings, and cannot generate text")
	}
	j, err := withVocabulary(g, func() (*job, error) { return prepare(request, g.lexicon, g.info.ContextLength) })
	if err != nil {
		return err
	}
	return g.loop.generate(ctx, j, emit)
}

// Park frees all but the parsed vocabulary and the mapping. It fails while requests run.
func (g *Generator) Park() error {
	return g.loop.do(func() error {
		s := g.loop.scheduler
		s.sweep()
		if g.embedder.sweep(); len(s.running)+len(s.waiting)+len(g.embedder.queue) > 0 {
			return errors.New("cannot park a model while it has requests")
		}
		g.free()
		s.sampler, s.answered = sampler{}, false
		g.mapping.release()
		libc.TrimHeap()
		return nil
	})
}

// Resume undoes Park. So does a request.
func (g *Generator) Resume() error {
	return g.loop.do(func() error {
		if err := g.loop.scheduler.verify(); err != nil {
			return err
		}
		return g.ready()
	})
}

// Memory is quick, and takes no lock.
func (g *Generator) Memory() Memory {
	m := Memory{Repacked: g.repacked.Load(), Cache: g.runner.bytes.Load() + g.embedder.bytes.Load()}
	if m.Cache > 0 {
		m.Mapped = max(0, g.model.Size-m.Repacked-g.offloaded.Load())
	}
	return m
}

// Stalled reports whether one step has run for longer than Options.StallAfter.
func (g *Generator) Stalled() bool {
	return g.options.StallAfter > 0 && g.runner.stepAge() > g.options.StallAfter
}

// Close fails the requests in flight and frees everything.
func (g *Generator) Close() error {
	g.loop.stop()
	g.alive.Lock()
	defer g.alive.Unlock()
	if !g.closed {
		g.closed = true
		g.model.Close()
		libc.TrimHeapSoon()
	}
	return nil
}
