package infer

// An Origin says which model made a request, for one that no client did. It is
// immutable.
type Origin struct {
	// Namespace is the asking model's. A name is sought there first.
	Namespace string
	// Depth counts the models between the request and a client, from 1.
	Depth int
	// HoldsMemory says that a loaded model waits for the answer, and cannot be evicted
	// until then. A wake for such a request does not wait for room.
	HoldsMemory bool
	// Blocked, if set, is an instance that can take no other batch until the request
	// is answered. The engine refuses a request that would make such waits a circle.
	Blocked *BlockedInstance
	// Lender is that of the batch that made this very call, if it has one.
	Lender Lender
}

// A BlockedInstance stands for one execution. Its identity is its address.
type BlockedInstance struct {
	Model   string
	Version int64
}

// Nested returns the origin of a request that is made to serve one of origin o,
// which is nil for a client's. Whoever waits for that one waits for this too.
func (o *Origin) Nested(namespace string) *Origin {
	if o == nil {
		return &Origin{Namespace: namespace, Depth: 1}
	}
	return &Origin{Namespace: namespace, Depth: o.Depth + 1, HoldsMemory: o.HoldsMemory, Blocked: o.Blocked}
}
