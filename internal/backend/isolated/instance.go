package isolated

import (
	"context"
	"slices"
	"time"

	"neso/internal/config"
	"neso/internal/infer"
)

const (
	// removeTimeout bounds the closing of one instance. What is left goes with the process.
	removeTimeout = 10 * time.Second
	probeEvery    = time.Second
	// checkTimeout bounds a Checker's answer.
	checkTimeout = 5 * time.Second
)

// An instance is a backend.Prober and a backend.Remote.
type instance struct {
	model       *model
	number      int
	stopProbing func()
	checked     bool // it is a Checker in the worker
}

func (in *instance) Execute(b *infer.Batch) {
	if in.model.description.Language != nil {
		b = withArrivals(b)
	}
	in.model.worker.Execute(in.number, b)
}

func (in *instance) Ready(ctx context.Context) bool {
	if alive := in.model.worker.Alive(); !alive || !in.checked {
		return alive
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	err := in.model.worker.Call(ctx, checkMethod, in.number, nil)
	if err != nil {
		in.model.spec.Log.Debug("an instance is not ready", "cause", err)
	}
	return err == nil
}

// Losses implements sched.Forgetful.
func (in *instance) Losses() uint64 {
	if !in.model.keepsSequences {
		return 0
	}
	return in.model.worker.Losses()
}

func (in *instance) Pid() int { return in.model.worker.Pid() }

// startProbing has the worker replaced once its instance is out of service. The
// worker's own watch sees only an Execute that does not return.
func (in *instance) startProbing() {
	timeout := config.OwnSettings(in.model.spec.Config).HangTimeout
	if timeout == 0 {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	in.stopProbing = cancel
	go func() {
		for {
			select {
			case <-time.After(max(min(probeEvery, timeout/4), time.Millisecond)):
				_ = in.model.worker.Demand(ctx, probeMethod, in.number) // the worker logs its own death
			case <-ctx.Done():
				return
			}
		}
	}()
}

func (in *instance) Close() error {
	in.stopProbing()
	m := in.model
	m.mu.Lock()
	delete(m.instances, in.number)
	m.mu.Unlock()
	if !m.worker.Alive() {
		return nil // it went with the process
	}
	ctx, cancel := context.WithTimeout(context.Background(), removeTimeout)
	defer cancel()
	return m.worker.Call(ctx, removeInstanceMethod, in.number, nil)
}

// withArrivals copies b's requests, which are the callers', and adds arrivalParameter.
func withArrivals(b *infer.Batch) *infer.Batch {
	stamped := &infer.Batch{Requests: make([]*infer.Request, len(b.Requests))}
	for i, r := range b.Requests {
		var arrival int64
		if !r.Received.IsZero() {
			arrival = r.Received.UnixNano()
		}
		stamped.Requests[i] = new(*r)
		stamped.Requests[i].Parameters = append(slices.Clip(r.Parameters), infer.Parameter{Key: arrivalParameter, Value: arrival})
	}
	return stamped
}

// takeArrival undoes that in the worker.
func takeArrival(r *infer.Request) {
	last := len(r.Parameters) - 1
	if arrival, _ := r.Parameters[last].Value.(int64); arrival != 0 {
		// Counted back from now, so that it has a reading of the monotonic clock.
		r.Received = time.Now().Add(-max(time.Since(time.Unix(0, arrival)), 0))
	}
	r.Parameters = r.Parameters[:last]
}
