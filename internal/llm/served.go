package llm

import (
	"time"

	"neso/internal/infer"
	"neso/internal/pb"
)

// A Held is one loaded version of a model. A swap does not touch it before its Release,
// so a prompt that was made with its template goes to its weights.
type Held interface {
	Version() int64
	Config() *pb.ModelConfig
	// Traits is never nil.
	Traits() *Traits
	// Submit is infer.Invoker's, for this version. It sets r's model and version.
	Submit(r *infer.Request) error
	// Release must be called once. Requests that were submitted run on.
	Release()
}

// A Listing is a version of a language model that clients may ask for, awake or not.
type Listing struct {
	Name    string
	Version int64
	// Created is when its folder last changed.
	Created time.Time
	// ContextLength is 0 if unknown, as it is before the first load.
	ContextLength int
}
