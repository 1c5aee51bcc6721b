package library

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"neso/internal/infer"
	"neso/internal/observe"
	"neso/internal/worker"
)

// The worker's calls, for which it does not wait.
const (
	beginMethod     = "begin"     // nothing; it comes before the worker's other reports
	responsesMethod = "responses" // observe.Responses, since the last
	memoryMethod    = "memory"    // []observe.MemoryUse, in place of the last
)

// responsesDelay gathers a stream's counts, so that the server is not woken twice for each response.
const responsesDelay = 100 * time.Millisecond

// A reporter is the worker's triton.Reports.
type reporter struct {
	pacer
	log         *slog.Logger
	warnsOfLate sync.Once

	mu        sync.Mutex // held while the server is told, which keeps the reports in order
	responses observe.Responses
	timing    bool // a flush is due
	memory    map[uint64][]observe.MemoryUse
}

func newReporter(link *worker.Link, log *slog.Logger) *reporter {
	_ = link.Notify(beginMethod, nil) // there is nothing to encode
	return &reporter{pacer: pacer{link: link}, log: log, responses: observe.Responses{}, memory: map[uint64][]observe.MemoryUse{}}
}

func (r *reporter) CountResponse(place uint64, outcome observe.Outcome, infer, output time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.responses.Count(place, outcome, infer, output)
	if !r.timing {
		r.timing = true
		time.AfterFunc(responsesDelay, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.timing = false
			r.flush()
		})
	}
}

func (r *reporter) FlushResponses() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.flush()
}

func (r *reporter) flush() {
	if len(r.responses) > 0 {
		_ = r.link.Notify(responsesMethod, r.responses) // its fields all encode
		clear(r.responses)
	}
}

func (r *reporter) SetMemory(owner uint64, uses []observe.MemoryUse) {
	defer r.keepPace()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.memory[owner] = uses; len(uses) == 0 {
		delete(r.memory, owner)
	}
	_ = r.link.Notify(memoryMethod, slices.Concat(slices.Collect(maps.Values(r.memory))...)) // likewise
}

func (r *reporter) NoteActivity(request *infer.Request, name string, nanoseconds uint64) {
	if request != nil {
		r.link.NoteActivity(request, name, nanoseconds)
		r.keepPace()
		return
	}
	r.warnsOfLate.Do(func() {
		r.log.Warn("the library reports activities after a request's final response, which ends its trace; report them before it", "activity", name)
	})
}

// reportMethods are the server's side. count may be nil.
func (m *supervised) reportMethods(count func(observe.Responses)) worker.Methods {
	return worker.Methods{
		paceMethod: worker.Handle(func(context.Context, any) (any, error) { return nil, nil }),
		// What a worker that died has counted still stands, but not what it held.
		beginMethod: worker.Handle(func(context.Context, any) (any, error) {
			m.memory.Store(nil)
			m.metrics.DeleteGauges()
			return nil, nil
		}),
		responsesMethod: worker.Handle(func(_ context.Context, responses observe.Responses) (any, error) {
			if count != nil {
				count(responses)
			}
			return nil, nil
		}),
		memoryMethod: worker.Handle(func(_ context.Context, uses []observe.MemoryUse) (any, error) {
			m.memory.Store(&uses)
			return nil, nil
		}),
	}
}

// ReportedMemory implements backend.MemoryReporter.
func (m *supervised) ReportedMemory() []observe.MemoryUse {
	if uses := m.memory.Load(); uses != nil {
		return *uses
	}
	return nil
}
