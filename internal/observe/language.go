package observe

import "neso/internal/llm"

// From 1 ms to two minutes, and closest where a reader would notice the pace.
var tokenBounds = bounds{
	1e6, 2.5e6, 5e6, 10e6, 15e6, 20e6, 30e6, 50e6, 75e6, 100e6, 150e6, 250e6, 500e6,
	1e9, 2.5e9, 5e9, 10e9, 30e9, 60e9, 120e9,
}

// languageTotals sum a language model's reports.
type languageTotals struct {
	prompt, cached, generated uint64
	firstTokens, gaps         histogram
}

func (t *languageTotals) add(more languageTotals) {
	t.prompt += more.prompt
	t.cached += more.cached
	t.generated += more.generated
	t.firstTokens.add(more.firstTokens)
	t.gaps.add(more.gaps)
}

// RecordLanguage counts the work in a report. Its state is Model.LastReports' to give.
func (s *ModelStats) RecordLanguage(r llm.Report) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := &s.totals.language
	t.prompt += uint64(r.PromptTokens)
	t.cached += uint64(r.CachedTokens)
	t.generated += uint64(r.GeneratedTokens)
	for _, wait := range r.FirstTokens {
		t.firstTokens.observe(&tokenBounds, uint64(max(wait, 0)))
	}
	for _, gap := range r.Gaps {
		t.gaps.observe(&tokenBounds, uint64(max(gap, 0)))
	}
}

// languageState sums the states of a language model's open copies.
type languageState struct{ running, waiting, cacheUsed, cacheSize, cacheLimit float64 }

func (s *languageState) add(r llm.Report) {
	s.running += float64(r.Running)
	s.waiting += float64(r.Waiting)
	s.cacheUsed += float64(r.CacheUsed)
	s.cacheSize += float64(r.CacheSize)
	s.cacheLimit += float64(r.CacheLimit)
}

func (t tabulator) language() {
	t = t.where(func(r *reading) bool { return r.isLanguage })
	t.counter("neso_llm_prompt_tokens_total", "Tokens in the prompts that were begun.", func(r *reading) uint64 { return r.language.prompt })
	t.counter("neso_llm_cached_tokens_total", "Prompt tokens that were found in the KV cache.", func(r *reading) uint64 { return r.language.cached })
	t.counter("neso_llm_generated_tokens_total", "Tokens generated.", func(r *reading) uint64 { return r.language.generated })
	t.seconds("neso_llm_time_to_first_token_seconds", "Time from a request's arrival to its first token.", &tokenBounds, func(r *reading) *histogram { return &r.language.firstTokens })
	t.seconds("neso_llm_time_between_tokens_seconds", "Time between two tokens of one sequence.", &tokenBounds, func(r *reading) *histogram { return &r.language.gaps })

	t.gauge("neso_llm_running_sequences", "Sequences in the batch.", func(r *reading) float64 { return r.state.running })
	t.gauge("neso_llm_waiting_sequences", "Sequences that wait for a slot or for room in the KV cache.", func(r *reading) float64 { return r.state.waiting })
	t.gauge("neso_llm_kv_cache_used_tokens", "Tokens that running sequences hold in the KV cache.", func(r *reading) float64 { return r.state.cacheUsed })
	t.gauge("neso_llm_kv_cache_size_tokens", "Tokens that the KV cache has room for.", func(r *reading) float64 { return r.state.cacheSize })
	t.gauge("neso_llm_kv_cache_limit_tokens", "Tokens that the KV cache may grow to.", func(r *reading) float64 { return r.state.cacheLimit })
}
