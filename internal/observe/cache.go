package observe

import "neso/internal/infer"

// cacheTotals covers the successful requests that met the response cache.
type cacheTotals struct{ hits, hitTime, misses, missTime uint64 }

func (t *cacheTotals) count(use infer.CacheUse) {
	switch use.Outcome {
	case infer.CacheHit:
		t.hits, t.hitTime = t.hits+1, t.hitTime+uint64(use.Time)
	case infer.CacheMiss:
		t.misses, t.missTime = t.misses+1, t.missTime+uint64(use.Time)
	}
}

func (t *cacheTotals) add(more cacheTotals) {
	t.hits += more.hits
	t.hitTime += more.hitTime
	t.misses += more.misses
	t.missTime += more.missTime
}

func (t tabulator) cache(opts LatencyOptions) {
	t = t.where(func(r *reading) bool { return r.cached })
	t.counter("nv_cache_num_hits_per_model", "Requests answered from the response cache.", func(r *reading) uint64 { return r.cache.hits })
	t.counter("nv_cache_num_misses_per_model", "Successful requests that the response cache had no answer for.", func(r *reading) uint64 { return r.cache.misses })
	if !opts.NoCounters {
		t.micros("nv_cache_hit_duration_per_model", "in the response cache, on a hit", func(r *reading) uint64 { return r.cache.hitTime })
		t.micros("nv_cache_miss_duration_per_model", "in the response cache, on a miss", func(r *reading) uint64 { return r.cache.missTime })
	}
}
