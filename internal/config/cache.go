package config

import "neso/internal/pb"

// WhyNotCached says why a model's responses cannot be cached, or returns "".
func WhyNotCached(cfg *pb.ModelConfig) string {
	switch {
	case cfg.GetSequenceBatching() != nil:
		return "a sequence's responses depend on its earlier requests"
	case cfg.GetModelTransactionPolicy().GetDecoupled():
		return "a decoupled model's responses are not cached"
	default:
		return ""
	}
}

func (c *completion) warnOfIdleCache(opts Options) {
	const field = "response_cache.enable"
	reason := WhyNotCached(c.cfg)
	if reason == "" && !opts.ResponseCache {
		reason = "the server has no cache; start it with --cache-config local,size=256MiB"
	}
	if reason != "" && c.cfg.GetResponseCache().GetEnable() {
		c.warnf(field, "%s has no effect: %s", field, reason)
	}
}
