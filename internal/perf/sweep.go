package perf

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"
)

// A Range is a series of load levels.
type Range struct {
	// An End of zero goes on until Threshold is passed. Step is 1 by default.
	Start, End, Step float64
	// Rates makes the levels request rates. Otherwise they are concurrencies.
	Rates    bool
	Arrivals Arrivals
	// Threshold ends the sweep at the first level that has a higher Result.JudgedLatencyMS, has
	// errors, or overloads the server.
	Threshold time.Duration
	// Binary bisects for the highest level within Threshold, to a precision of Step.
	Binary bool
}

func (r Range) load(level float64) Load {
	if r.Rates {
		return Load{Rate: level, Arrivals: r.Arrivals}
	}
	return Load{Concurrency: int(level)}
}

func (r Range) highest() float64 {
	if r.Rates {
		return MaxRate
	}
	return MaxConcurrency
}

// Check says why Sweep would refuse r.
func (r Range) Check() error {
	for _, n := range []float64{r.Start, r.End, r.Step} {
		if !(n >= 0 && n <= r.highest()) {
			return fmt.Errorf("the range has %g; its numbers must be positive and at most %.0f", n, r.highest())
		}
		if !r.Rates && n != math.Trunc(n) {
			return fmt.Errorf("the range has %g; a concurrency is a whole number", n)
		}
	}
	switch {
	case r.Start == 0:
		return errors.New("the range starts at 0; it must start above that")
	case r.End != 0 && r.End < r.Start:
		return fmt.Errorf("the range ends at %g, below its start of %g", r.End, r.Start)
	case r.Step != 0 && r.Step < MinRate:
		return fmt.Errorf("the range's step is %g; it must be at least %g", r.Step, MinRate)
	case r.Threshold < 0:
		return errors.New("the latency threshold cannot be negative")
	case r.Binary && (r.End == 0 || r.Threshold == 0):
		return errors.New("a binary search needs a latency threshold and a range with an end")
	case r.End == 0 && r.Threshold == 0:
		return errors.New("a range without an end needs a latency threshold")
	}
	return r.load(r.Start).Check()
}

// Admits says whether a result is within r's Threshold.
func (r Range) Admits(result *Result) bool {
	return r.Threshold == 0 ||
		result.JudgedLatencyMS <= ms(r.Threshold) && result.Errors+result.Unanswered == 0 && !result.Warned(Overloaded)
}

// A series is the measurements of a sweep or scenario so far.
type series struct {
	target  Target
	options Options
	each    func(Result)
	results []Result
}

// measure keeps the result unless an error came before there was anything to report. A server
// that stops answering is an error, as every further level would only wait for it.
func (s *series) measure(ctx context.Context, load Load) (*Result, error) {
	result, err := Measure(ctx, s.target, load, s.options)
	if err == nil || result.Requests+result.Errors+result.Unanswered > 0 {
		s.results = append(s.results, result)
		if s.each != nil {
			s.each(result)
		}
	}
	if err == nil && result.silent {
		err = fmt.Errorf("the server stopped answering at %v", load)
	}
	return &result, err
}

// Sweep measures the levels of a Range, and gives each result to each, which may be nil, as soon
// as it has it. With an error it returns the results so far.
func Sweep(ctx context.Context, target Target, levels Range, options Options, each func(Result)) ([]Result, error) {
	if err := levels.Check(); err != nil {
		return nil, err
	}
	levels.Step = cmp.Or(levels.Step, 1)
	s := series{target: target, options: options, each: each}
	admitted := func(level float64) (bool, error) {
		result, err := s.measure(ctx, levels.load(level))
		return err == nil && levels.Admits(result), err
	}
	walk := levels.climb
	if levels.Binary {
		walk = levels.bisect
	}
	err := walk(admitted)
	return s.results, err
}

func (r Range) climb(admitted func(level float64) (bool, error)) error {
	for i := 0.0; ; i++ {
		level := math.Round((r.Start+i*r.Step)*1e6) / 1e6 // so that 0.1 + 2×0.1 is 0.3
		if i > 0 && level > cmp.Or(r.End, r.highest()) {
			return nil
		}
		if ok, err := admitted(level); !ok {
			return err
		}
	}
}

func (r Range) bisect(admitted func(level float64) (bool, error)) error {
	low, high := r.Start, r.End
	if ok, err := admitted(low); !ok || low == high {
		return err
	}
	if ok, err := admitted(high); ok || err != nil {
		return err
	}
	for high-low > r.Step {
		middle := (low + high) / 2
		if !r.Rates {
			middle = math.Floor(middle)
		}
		switch ok, err := admitted(middle); {
		case err != nil:
			return err
		case ok:
			low = middle
		default:
			high = middle
		}
	}
	return nil
}
