package cache

import (
	"fmt"
	"slices"
	"time"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/sched"
	"neso/internal/sched/batcher"
	"neso/internal/tensor"
)

// A Model is a version whose responses are cached. It is stateless and answers once.
type Model struct {
	Config    *pb.ModelConfig
	Scheduler sched.Scheduler
	// Identity is asked before a request and after it. While it reports false, the
	// model is not cached.
	Identity func() (Identity, bool)
	// Sound reports whether outputs are what the configuration promises.
	Sound func(outputs []tensor.Tensor) bool
}

// scheduler is a model's own, with the cache in front.
type scheduler struct {
	sched.Scheduler
	cache *Cache
	model Model
	name  string // quoted, for messages
	// order keeps a hit from overtaking. It is nil without preserve_ordering, and with
	// priorities, where it would hold urgent responses back.
	order *batcher.Order
}

// Wrap returns the scheduler to use in place of the model's.
func (c *Cache) Wrap(model Model) sched.Scheduler {
	s := &scheduler{Scheduler: model.Scheduler, cache: c, model: model, name: infer.Quote(model.Config.GetName())}
	if batching := model.Config.GetDynamicBatching(); batching.GetPreserveOrdering() && batching.GetPriorityLevels() <= 1 {
		s.order = batcher.NewOrder()
	}
	return s
}

// Submit implements sched.Scheduler. A refusal may come as the final response.
func (s *scheduler) Submit(r *infer.Request) error {
	began := time.Now()
	identity, known := s.model.Identity()
	if !known || r.Sequence != (infer.Sequence{}) {
		return s.Scheduler.Submit(r)
	}
	q := &query{scheduler: s, request: r, next: r.Sink, identity: identity, inputs: r.Inputs}
	if err := q.ownInputs(); err != nil {
		return err
	}
	if s.order != nil && r.Origin == nil {
		q.next = s.order.Join(q.next)
	}
	q.key = keyOf(s.cache.build, identity, r)
	q.spent = time.Since(began)

	if s.cache.local != nil {
		if a := q.find(); a != nil {
			q.hit(a)
			return nil
		}
	}
	q.resolve(r.Blocking)
	return nil
}

// A query is one request's way through the cache. On a miss it is the request's sink.
type query struct {
	*scheduler
	request  *infer.Request
	next     infer.Sink
	inputs   []tensor.Tensor // the caller's
	identity Identity
	key      key

	spent    time.Duration // in the cache, without the wait for a leader
	flight   *flight       // the one that it leads, if any
	streamed bool
}

// ownInputs copies the inputs that are not this process's alone. A client could
// otherwise change them between the hash and the model, and so plant a wrong answer.
func (q *query) ownInputs() (err error) {
	var own []tensor.Tensor
	for i := range q.inputs {
		if q.inputs[i].Place().Memory == tensor.Heap {
			continue
		}
		if own == nil {
			own = slices.Clone(q.inputs)
		}
		if own[i], err = copyToHeap(&q.inputs[i]); err != nil {
			return fmt.Errorf("input %s for model %s: %w", infer.Quote(q.inputs[i].Name), q.name, err)
		}
	}
	if own != nil {
		q.request.Inputs = own
	}
	return nil
}

// resolve leads a flight or follows one. If it has to wait and may not, it goes on in
// a goroutine.
func (q *query) resolve(mayWait bool) {
	r := q.request
	if !mayWait && q.cache.Shared() {
		go q.resolve(true)
		return
	}
	f, leads := q.cache.flights.join(flightKey{q.key, r.Priority, r.Timeout})
	switch {
	case leads:
		q.flight = f
		q.findOrCompute()
	case f.hasLanded():
		q.follow(f, mayWait)
	case isAwaitedByModel(r):
		// The leader may be the very request that made this call, or need its instance.
		q.findOrCompute()
	case mayWait:
		q.follow(f, true)
	default:
		go q.follow(f, true)
	}
}

func isAwaitedByModel(r *infer.Request) bool {
	return r.Origin != nil && (r.Origin.HoldsMemory || r.Origin.Blocked != nil)
}

// follow never passes a leader's failure on.
func (q *query) follow(f *flight, mayWait bool) {
	ctx := q.request.Context
	select {
	case <-f.landed:
	case <-ctx.Done():
	}
	switch {
	case ctx.Err() != nil:
		q.finish(infer.Response{Err: batcher.Abandoned(ctx, q.name), Final: true})
	case f.answer != nil:
		q.hit(f.answer)
	case f.abandoned:
		q.resolve(mayWait)
	default:
		// All go at once. If one led at a time, each would wait out the others' failures.
		q.compute()
	}
}

func (q *query) find() *answer {
	began := time.Now()
	a := q.cache.find(q.key)
	q.spent += time.Since(began)
	return a
}

func (q *query) findOrCompute() {
	a := q.find()
	if a == nil {
		q.compute()
		return
	}
	q.cache.flights.close(q.flight)
	q.flight.land(a, false)
	q.hit(a)
}

func (q *query) hit(a *answer) {
	q.cache.totals.hits.Add(1)
	q.cache.totals.lookupTime.Add(int64(q.spent))
	q.request.Cache = infer.CacheUse{Outcome: infer.CacheHit, Time: q.spent}
	q.finish(a.response())
}

func (q *query) compute() {
	q.cache.totals.misses.Add(1)
	q.cache.totals.lookupTime.Add(int64(q.spent))
	// So far the request was in the cache's hands, which is not time in the queue.
	q.request.Sink, q.request.Queued = q, q.request.Queued.Add(q.spent)
	if err := q.Scheduler.Submit(q.request); err != nil {
		q.Send(infer.Response{Err: err, Final: true})
	}
}

// Send takes the model's response.
func (q *query) Send(response infer.Response) {
	if !response.Final {
		q.streamed = true
		q.next.Send(response)
		return
	}
	began, r, flights, f := time.Now(), q.request, &q.cache.flights, q.flight
	if a := q.worthKeeping(&response); a != nil {
		q.cache.keep(q.key, a, func() { flights.close(f) })
		f.land(a, false)
	} else {
		flights.close(f) // first, so that a follower can lead the next
		f.land(nil, r.Context.Err() != nil)
	}
	keeping := time.Since(began)
	q.cache.totals.insertionTime.Add(int64(keeping))
	r.Cache = infer.CacheUse{Outcome: infer.CacheMiss, Time: q.spent + keeping}
	q.finish(response)
}

// worthKeeping returns a copy of a response that is the request's whole and sound
// answer, and otherwise nil. A model that sees a cancellation may stop early and
// still succeed.
func (q *query) worthKeeping(response *infer.Response) *answer {
	if response.Err != nil || q.streamed || q.request.Context.Err() != nil || !q.model.Sound(response.Outputs) {
		return nil
	}
	if now, known := q.model.Identity(); !known || now != q.identity {
		return nil
	}
	a, _ := copyAnswer(response) // a card that cannot be read fails whoever needs the bytes
	return a
}

func (q *query) finish(response infer.Response) {
	q.request.Inputs = q.inputs
	q.next.Send(response)
}
