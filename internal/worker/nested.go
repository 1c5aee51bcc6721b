package worker

import (
	"math"
	"sync"

	"neso/internal/backend"
	"neso/internal/infer"
)

// A callQueue takes a worker's calls to other models into the engine. That may wait
// for a wake, which the link's reader must not, and a sequence's requests must keep
// their order. So each model that is called has a line of its own.
type callQueue struct {
	mu    sync.Mutex
	lines map[string][]*infer.Request // the first is being submitted
}

func (q *callQueue) submit(d *delivery, spec *backend.Spec) {
	origin := d.link.originFor(d.batch, spec.Namespace)
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.lines == nil {
		q.lines = map[string][]*infer.Request{}
	}
	for _, r := range d.requests {
		r.Origin = origin
		if q.lines[r.Model] = append(q.lines[r.Model], r); len(q.lines[r.Model]) == 1 {
			go q.serve(r.Model, r, spec.Host)
		}
	}
}

func (q *callQueue) serve(model string, r *infer.Request, host infer.Host) {
	for r != nil {
		if host == nil {
			r.Fail(infer.Errorf(infer.Unsupported, "no other model can be called from here"))
		} else if err := host.Submit(r); err != nil {
			r.Fail(err)
		}
		q.mu.Lock()
		if rest := q.lines[model][1:]; len(rest) > 0 {
			q.lines[model], r = rest, rest[0]
		} else {
			delete(q.lines, model)
			r = nil
		}
		q.mu.Unlock()
	}
}

// anyBatch stands for the batch of a call that could have been made for any.
const anyBatch uint64 = math.MaxUint64

// lenders are the executions of which any may be waiting for a call.
type lenders []infer.Lender

func (all lenders) Lend() (takeBack func()) {
	loans := make([]func(), len(all))
	for i, lender := range all {
		loans[i] = lender.Lend()
	}
	return func() {
		for _, end := range loans {
			end()
		}
	}
}

// anyLender returns nil if no execution has anything to lend. It needs the link's lock.
func (l *Link) anyLender() infer.Lender {
	var all lenders
	for _, b := range l.batches {
		if b.executing && b.lender != nil {
			all = append(all, b.lender)
		}
	}
	if all == nil {
		return nil
	}
	return all
}

// originFor describes a call that the other side makes for one of our batches.
func (l *Link) originFor(id uint64, namespace string) *infer.Origin {
	l.mu.Lock()
	defer l.mu.Unlock()
	origin := &infer.Origin{Namespace: namespace, Depth: 1}
	if b := l.batches[id]; b != nil {
		if origin = b.origin.Nested(namespace); b.executing {
			origin.Blocked, origin.Lender = &b.blocked, b.lender
		}
	} else if id == anyBatch {
		origin.Lender = l.anyLender()
	}
	origin.HoldsMemory = true
	return origin
}
