package llama

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"unsafe"

	"neso/internal/native/libc"
)

var cacheTypes = map[string]int32{
	"f16": GGML_TYPE_F16, "q8_0": GGML_TYPE_Q8_0, "q4_0": GGML_TYPE_Q4_0, "bf16": GGML_TYPE_BF16, "f32": GGML_TYPE_F32,
}

// CacheTypes lists the types that a KV cache can have. The first is the default.
func CacheTypes() []string { return []string{"f16", "q8_0", "q4_0", "bf16", "f32"} }

// ContextOptions size a context.
type ContextOptions struct {
	// Tokens is the room in the KV cache, which sequences 0 to Sequences-1 share.
	Tokens, Sequences int
	// Batch bounds the tokens of one Decode, and so does Tokens.
	Batch, Threads int
	// CacheType is one of CacheTypes, or empty.
	CacheType string
	// Pooling, unless LLAMA_POOLING_TYPE_NONE, makes a context for embeddings.
	Pooling   int
	Interrupt *Interrupt
}

// An Interrupt ends a Decode early, from another goroutine, for as long as it is set.
//
// The library polls a callback after each node of the graph. Ours is strlen over this word,
// which is 0 or 1 and spares a thousand calls into Go for each token.
type Interrupt struct{ word atomic.Uint32 }

// Set raises or clears the interrupt.
func (i *Interrupt) Set(raised bool) { i.word.Store(uint32(cBool(raised))) }

// Raised reports whether it is set.
func (i *Interrupt) Raised() bool { return i.word.Load() != 0 }

// ErrInterrupted is Decode's error after an Interrupt. The cache may hold part of the batch.
var ErrInterrupted = errors.New("the step was interrupted")

// A Context is a KV cache with the buffers to compute in. Use it from one locked thread,
// since OpenMP keeps a team of threads for each thread that calls it.
type Context struct {
	lib                   *Library
	model                 *Model
	handle, batch, memory handle
	pinner                runtime.Pinner
	position              int32
	threads               int

	// Bytes is the size of its buffers on the host.
	Bytes int64
}

// NewContext allocates a context and clears its cache, which takes time in proportion to Tokens.
func (m *Model) NewContext(options ContextOptions) (*Context, error) {
	l := m.lib
	params := l.contextDefaults().value
	params.n_ctx, params.n_seq_max = uint32(options.Tokens), uint32(options.Sequences)
	params.n_batch, params.n_ubatch = uint32(options.Batch), uint32(options.Batch)
	params.n_threads, params.n_threads_batch = int32(options.Threads), int32(options.Threads)
	params.pooling_type, params.embeddings = int32(options.Pooling), options.Pooling != LLAMA_POOLING_TYPE_NONE
	params.kv_unified = true
	if !params.embeddings {
		params.n_outputs_max = params.n_seq_max
	}
	if options.CacheType != "" {
		cacheType, ok := cacheTypes[strings.ToLower(options.CacheType)]
		if !ok {
			return nil, fmt.Errorf("a KV cache cannot be of type %q; choose one of %s", options.CacheType, strings.Join(CacheTypes(), ", "))
		}
		params.type_k, params.type_v = cacheType, cacheType
	}
	c := &Context{lib: l, model: m, threads: options.Threads}
	if options.Interrupt != nil {
		c.pinner.Pin(options.Interrupt)
		params.abort_callback, params.abort_callback_data = uintptr(l.strlen), uintptr(unsafe.Pointer(&options.Interrupt.word))
	}

	var log transcript
	log.record(func() { c.handle = l.newContext(m.handle, params) })
	if c.handle == 0 {
		c.pinner.Unpin()
		return nil, fmt.Errorf("cannot make a context of %d tokens: %w", options.Tokens, log.failure("llama.cpp gave no reason"))
	}
	c.batch, c.memory = l.newBatch.call(c.handle), l.memory.call(c.handle)
	c.Bytes, _ = log.allocated()
	return c, nil
}

// Close frees the context.
func (c *Context) Close() {
	c.lib.freeBatch.call(c.batch)
	c.lib.freeContext.call(c.handle)
	c.pinner.Unpin()
}

// HasCache is false for an encoder.
func (c *Context) HasCache() bool { return c.memory != 0 }

// SetThreads changes how many threads compute.
func (c *Context) SetThreads(threads int) {
	if threads != c.threads {
		c.threads = threads
		c.lib.setThreads.call(c.handle, uintptr(threads), uintptr(threads))
	}
}

// A Span is consecutive tokens of a sequence, which follow those that the cache has of it.
type Span struct {
	Sequence, Start int
	Tokens          []int32
	// Output asks for the logits after the last token.
	Output bool
}

// Decode runs a batch with at most one span for each sequence. Positions must be below
// the model's TrainedLength.
func (c *Context) Decode(spans []Span) error {
	l := c.lib
	l.clearBatch.call(c.batch)
	for _, span := range spans {
		index := 0
		for i, token := range span.Tokens {
			if index = l.addToken.number(c.batch, uintptr(span.Sequence), uintptr(token)); index < 0 {
				return fmt.Errorf("llama.cpp refused token %d of sequence %d with status %d", token, span.Sequence, index)
			}
			c.position = int32(span.Start + i)
			l.setPosition.call(c.batch, uintptr(index), uintptr(unsafe.Pointer(&c.position)))
		}
		if span.Output {
			l.setOutput.call(c.batch, uintptr(index), cBool(true))
		}
	}
	var log transcript
	var status int
	log.record(func() { status = l.process.number(c.handle, LLAMA_PROCESS_TYPE_DECODE, c.batch) })
	switch status {
	case 0:
		if c.model.Offloaded > 0 {
			l.synchronize.call(c.handle) // or a card that hangs would do so outside the step
		}
		return nil
	case 1:
		return errors.New("the KV cache is full")
	case 2:
		return ErrInterrupted
	default:
		return log.failure(fmt.Sprintf("llama_process returned %d", status))
	}
}

// Logits borrows those of the token at an index in the last batch, or is nil. The caller
// may change them. They are valid until the next Decode.
func (c *Context) Logits(index int) []float32 {
	return floats(c.lib.logits.call(c.handle, uintptr(index)), c.model.Vocabulary.size)
}

// Pooled borrows the embedding of a sequence's tokens in the last batch, as Logits does.
func (c *Context) Pooled(sequence int) []float32 {
	return floats(c.lib.pooled.call(c.handle, uintptr(sequence)), c.model.EmbeddingLength)
}

func floats(address uintptr, length int) []float32 {
	if address == 0 {
		return nil
	}
	return unsafe.Slice((*float32)(unsafe.Pointer(address)), length)
}

// CanResume reports whether the cache has what it takes to continue a sequence after its
// first length tokens, which it once held.
func (c *Context) CanResume(sequence, length int) bool {
	switch {
	case c.model.Recurrent:
		return c.lib.lastPosition.number(c.memory, uintptr(sequence)) == length-1
	case c.model.Window > 0:
		// Cells that have left the window are overwritten at will.
		first := c.lib.firstPosition.number(c.memory, uintptr(sequence))
		return first >= 0 && first <= max(0, length-c.model.Window)
	default:
		return true
	}
}

// Truncate keeps a sequence's first length tokens. Unless that is 0, ask CanResume first.
func (c *Context) Truncate(sequence, length int) {
	c.lib.remove.call(c.memory, uintptr(sequence), uintptr(length), ^uintptr(0))
}

// Share starts an empty sequence with the first length tokens of another, without copying them.
func (c *Context) Share(from, to, length int) {
	c.lib.share.call(c.memory, uintptr(from), uintptr(to), 0, uintptr(length))
}

// Replace closes c, and returns a context with the same sequences on a model of the same file.
// The options must have room for them. The two caches never exist at once.
func (c *Context) Replace(model *Model, options ContextOptions) (*Context, error) {
	l := c.lib
	state, err := libc.Map(int(l.stateSize.call(c.handle)) + 1)
	if err != nil {
		c.Close()
		return nil, err
	}
	defer libc.Unmap(state)
	size := l.getState.call(c.handle, uintptr(unsafe.Pointer(&state[0])), uintptr(len(state)))
	c.Close()

	next, err := model.NewContext(options)
	if err != nil {
		return nil, err
	}
	var log transcript
	var read uintptr
	log.record(func() { read = l.setState.call(next.handle, uintptr(unsafe.Pointer(&state[0])), size) })
	if read == 0 {
		next.Close()
		return nil, fmt.Errorf("cannot move the KV cache: %w", log.failure("llama.cpp gave no reason"))
	}
	return next, nil
}
