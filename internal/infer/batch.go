package infer

import "time"

// A Batch is one execution: the unmerged requests that an instance was handed
// together, and the times of its phases.
type Batch struct {
	// Requests has at least one entry. An entry is dead once it has had its final
	// response, because its caller may reuse it at once.
	Requests []*Request
	// Rows is the sum of the requests' rows.
	Rows int

	// Start is when the batch left the queue. A backend that can tell the model's
	// own work from gathering and scattering tensors sets ComputeStart and
	// ComputeEnd around it, before it sends the first final response.
	Start, ComputeStart, ComputeEnd time.Time

	// Counted belongs to the statistics, under their lock: it makes a batch count
	// as one execution however many responses it has.
	Counted bool

	// Lender is set if the execution holds resources of the rate limiter.
	Lender Lender
}

// A Lender is an execution whose resources the models that it waits for may need.
type Lender interface {
	// Lend lets nested requests use them until takeBack is called.
	Lend() (takeBack func())
}

// NewBatch starts a batch now. It keeps the slice.
func NewBatch(requests []*Request) *Batch {
	b := &Batch{Requests: requests, Start: time.Now()}
	var traced Step
	for _, r := range requests {
		r.Batch = b
		b.Rows += r.Rows
		if traced == nil {
			traced = r.Step
		}
	}
	if traced != nil {
		traced.Join(b)
	}
	return b
}

// Fail ends every request in b, none of which may have been answered.
func (b *Batch) Fail(err error) {
	for _, r := range b.Requests {
		r.Fail(err)
	}
}
