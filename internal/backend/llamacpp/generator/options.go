package generator

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"neso/internal/cpu"
	"neso/internal/llm"
	"neso/internal/native/llama"
)

// Options say what to run and how. A zero field takes its default.
type Options struct {
	// Library is libllama's path, and Paths are the GGUF's parts in order.
	Library string
	Paths   []string
	Threads int
	// MaxSequences is how many choices advance at once: 16, and at most 128.
	MaxSequences int
	// ContextLength bounds a prompt and its completion. It is the model's by default, and at most.
	ContextLength int
	// CacheTokens is what the KV cache may grow to. Below ContextLength, it lowers that. By
	// default it is room for MaxSequences full contexts up to 32,768, and at least for one.
	CacheTokens int
	// PrefillChunk bounds the prompt tokens that share a step with running streams: 64, or 512 on cards.
	PrefillChunk int
	// CacheType is one of llama.CacheTypes.
	CacheType string
	// Pooling is "mean", "last" or "cls". The default is the file's, or else the mean for an
	// encoder and the last token for a decoder.
	Pooling string
	Repack  Repack
	// Offload, if set, runs the model on cards, where nothing is repacked.
	Offload *llama.Offload
	// StallAfter is how long one step may take before Stalled says so. 0 is for ever.
	StallAfter time.Duration
	// Intact is asked after each step, before its tokens are delivered, so it must be quick.
	// Once it fails, so does every request.
	Intact func() error
	// Report is called a few times a second while there is work, and before a request's last
	// update. The calls do not overlap, and hold up no step.
	Report func(llm.Report)
	Log    *slog.Logger
}

// Repack says when to copy the weights into the layout that this CPU multiplies fastest.
type Repack int

// The first two repack only weights that gain by it.
const (
	RepackLater Repack = iota // in the background, once the first token is out
	RepackFirst               // before the first token
	RepackNever
)

const (
	// maxSequences is half of llama.cpp's limit, which leaves slots for finished sequences.
	maxSequences = 128
	// fullBatch is the tokens of a step that keeps no stream waiting.
	fullBatch = 512
)

var poolings = map[string]int{
	"":     llama.LLAMA_POOLING_TYPE_NONE,
	"mean": llama.LLAMA_POOLING_TYPE_MEAN, "last": llama.LLAMA_POOLING_TYPE_LAST, "cls": llama.LLAMA_POOLING_TYPE_CLS,
}

// complete checks the options and fills in the defaults, for a model trained on so many tokens.
func (o Options) complete(trainedLength int) (Options, error) {
	_, knownPooling := poolings[o.Pooling]
	switch {
	case min(o.Threads, o.MaxSequences, o.ContextLength, o.CacheTokens, o.PrefillChunk) < 0:
		return o, errors.New("counts of threads, sequences and tokens cannot be negative")
	case o.MaxSequences > maxSequences:
		return o, fmt.Errorf("%d sequences cannot run at once; the most is %d", o.MaxSequences, maxSequences)
	case trainedLength <= 0:
		return o, fmt.Errorf("the file gives %d as its context length", trainedLength)
	case o.ContextLength > trainedLength:
		return o, fmt.Errorf("a context length of %d is above the model's, which is %d", o.ContextLength, trainedLength)
	case !knownPooling:
		return o, fmt.Errorf("pooling cannot be %q; choose mean, last or cls", o.Pooling)
	}
	o.Threads = min(cmp.Or(o.Threads, cpu.Limit()), 512)
	o.MaxSequences = cmp.Or(o.MaxSequences, 16)
	if o.Offload != nil {
		o.Repack, o.PrefillChunk = RepackNever, cmp.Or(o.PrefillChunk, fullBatch)
	}
	o.PrefillChunk = cmp.Or(o.PrefillChunk, 64)
	o.ContextLength = cmp.Or(o.ContextLength, trainedLength)
	o.CacheTokens = cmp.Or(o.CacheTokens, max(o.ContextLength, min(o.MaxSequences*o.ContextLength, 32768)))
	o.ContextLength = min(o.ContextLength, o.CacheTokens)
	if o.Intact == nil {
		o.Intact = func() error { return nil }
	}
	if o.Report == nil {
		o.Report = func(llm.Report) {}
	}
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	return o, nil
}
