// Package llm is what protocols and backends share about language models. They meet
// at the tensors of Triton's vLLM backend, so any model that has those is one.
package llm

import "time"

// Traits are what a language model says of itself, beyond its tensors. They are immutable.
type Traits struct {
	// ChatTemplate is Jinja source, or empty for a model that only completes text.
	// ToolTemplate, if set, stands in for it when a request has tools.
	ChatTemplate, ToolTemplate string
	// BOS and EOS are the text of those tokens, which a template may print.
	BOS, EOS string
	// ContextLength bounds a prompt and its completion together, in tokens. 0 is unknown.
	ContextLength int
	// EmbedsOnly marks an encoder, which generates no text.
	EmbedsOnly bool
}

// A Report tells of a model's work since its last one.
type Report struct {
	// PromptTokens were in the prompts that were begun, and CachedTokens of those
	// were found in the KV cache.
	PromptTokens, CachedTokens, GeneratedTokens int64
	// FirstTokens are times from a request's arrival at the server. Gaps are times
	// between two tokens of one sequence.
	FirstTokens, Gaps []time.Duration

	// The rest is the state now. Running and Waiting count sequences.
	Running, Waiting int
	// CacheUsed is the tokens that running sequences hold in the KV cache, CacheSize
	// what it has room for, and CacheLimit what it may grow to.
	CacheUsed, CacheSize, CacheLimit int
}
