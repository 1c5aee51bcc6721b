package infer

import "time"

// A CacheUse says what the response cache did for a request. The zero value is nothing.
type CacheUse struct {
	Outcome CacheOutcome
	// Time covers the hash, the lookup and, after a miss, the copy that is kept.
	Time time.Duration
}

// A CacheOutcome says whether a request's model ran.
type CacheOutcome uint8

// The outcomes. A request that shared the answer of an identical one is a hit.
const (
	NotCached CacheOutcome = iota
	CacheHit
	CacheMiss
)
