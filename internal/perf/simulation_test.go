package perf

import (
	"context"
	"encoding/json"
	"math"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const milli = time.Millisecond

// A simulation is a server on fake time, whose right answers follow from arithmetic.
type simulation struct {
	// answer serves the nth request, counted from 0, which arrived so long after the first.
	answer func(ctx context.Context, n int, at time.Duration) Outcome
	// connect may fail or delay the nth NewCaller.
	connect    func(ctx context.Context, n int) error
	statistics func() (*ServerStatistics, error)

	mu                      sync.Mutex
	began                   time.Time
	calls, made, open, most int
}

func (s *simulation) NewCaller(ctx context.Context) (Caller, error) {
	s.mu.Lock()
	n := s.made
	s.made++
	s.mu.Unlock()
	if s.connect != nil {
		if err := s.connect(ctx, n); err != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open++
	s.most = max(s.most, s.open)
	return s, nil
}

func (s *simulation) Statistics(context.Context) (*ServerStatistics, error) {
	if s.statistics == nil {
		return nil, nil
	}
	return s.statistics()
}

func (s *simulation) Call(ctx context.Context) Outcome {
	s.mu.Lock()
	if s.calls == 0 {
		s.began = time.Now()
	}
	n, at := s.calls, time.Since(s.began)
	s.calls++
	s.mu.Unlock()
	return s.answer(ctx, n, at)
}

func (s *simulation) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open--
	return nil
}

func work(ctx context.Context, d time.Duration) Outcome {
	select {
	case <-time.After(d):
		return Outcome{}
	case <-ctx.Done():
		return Outcome{Err: ctx.Err()}
	}
}

// delayed answers any number of requests at once.
func delayed(delay func(n int, at time.Duration) time.Duration) *simulation {
	return &simulation{answer: func(ctx context.Context, n int, at time.Duration) Outcome {
		return work(ctx, delay(n, at))
	}}
}

func fixed(delay time.Duration) *simulation {
	return delayed(func(int, time.Duration) time.Duration { return delay })
}

// stalling takes 1 ms, but does nothing from one time until another.
func stalling(from, until time.Duration) *simulation {
	return delayed(func(_ int, at time.Duration) time.Duration {
		if at >= from && at < until {
			return until - at + milli
		}
		return milli
	})
}

// queue serves requests in order, on so many instances.
func queue(instances int, service time.Duration) *simulation {
	var mu sync.Mutex
	free := make([]time.Duration, instances)
	return delayed(func(_ int, at time.Duration) time.Duration {
		mu.Lock()
		defer mu.Unlock()
		i := slices.Index(free, slices.Min(free))
		free[i] = max(free[i], at) + service
		return free[i] - at
	})
}

// simulate runs test on fake time, in which the generator uses no CPU.
func simulate(t *testing.T, test func(t *testing.T)) {
	defer func(original func() time.Duration) { processCPU = original }(processCPU)
	defer func(original func() (int, time.Duration)) { othersCPU = original }(othersCPU)
	processCPU = func() time.Duration { return 0 }
	othersCPU = func() (int, time.Duration) { return 0, 0 }
	synctest.Test(t, test)
}

// try measures, and checks what must hold of every measurement.
func try(ctx context.Context, t *testing.T, s *simulation, load Load, options Options) (Result, error) {
	t.Helper()
	result, err := Measure(ctx, s, load, options)
	if s.open != 0 {
		t.Errorf("%d callers were not closed", s.open)
	}
	if _, err := json.Marshal(result); err != nil {
		t.Error(err)
	}
	return result, err
}

// measure expects no error, and exactly the warnings given.
func measure(t *testing.T, s *simulation, load Load, options Options, warnings ...WarningKind) Result {
	t.Helper()
	result, err := try(t.Context(), t, s, load, options)
	if err != nil {
		t.Fatal(err)
	}
	wantWarnings(t, result, warnings...)
	return result
}

func wantWarnings(t *testing.T, result Result, want ...WarningKind) {
	t.Helper()
	if !slices.EqualFunc(result.Warnings, want, func(w Warning, kind WarningKind) bool { return w.Kind == kind }) {
		t.Errorf("warnings are %v, want %v", result.Warnings, want)
	}
}

func near[N int | int64 | uint64 | float64](t *testing.T, name string, got N, want, percent float64) {
	t.Helper()
	if !(math.Abs(float64(got)-want) <= want*percent/100+1e-9) {
		t.Errorf("%s is %v, want %v within %v%%", name, got, want, percent)
	}
}
