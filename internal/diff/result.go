package diff

import (
	"slices"
	"time"
)

// A Verdict sums up one model.
type Verdict string

// The verdicts.
const (
	Same      Verdict = "same"
	Different Verdict = "different"
	// Nondeterministic says that the sides differ only where one also differs from itself.
	Nondeterministic Verdict = "nondeterministic"
	OnlyInA          Verdict = "only-in-a"
	OnlyInB          Verdict = "only-in-b"
	// Inconclusive says that no difference was found, and too little compared to vouch for that.
	Inconclusive Verdict = "inconclusive"
)

// A Kind is the respect in which the sides differ.
type Kind string

// The kinds.
const (
	MetadataKind  Kind = "metadata"
	StatusKind    Kind = "status"
	ResponsesKind Kind = "responses" // their number
	ShapeKind     Kind = "shape"     // or an output's datatype, or its being there
	ValueKind     Kind = "value"
	LatencyKind   Kind = "latency"
)

// A Result is what was found for one model. Its text may be a server's or a user's.
type Result struct {
	Model   string  `json:"model"`
	Verdict Verdict `json:"verdict"`
	// Reason says why the verdict is Inconclusive, or why not every request was sent.
	Reason   string `json:"reason,omitempty"`
	Requests Counts `json:"requests"`
	// Deviation is the largest of any float, in the measure of agree.Difference.
	Deviation float64 `json:"deviation"`
	// Differences and Failures are those of the first few requests that have any.
	Differences []Difference `json:"differences,omitempty"`
	Failures    []Failure    `json:"failures,omitempty"`
	// Unsteady names the sides that disagreed with themselves.
	Unsteady []string `json:"nondeterministic_sides,omitempty"`
	Latency  *Latency `json:"latency,omitempty"`
	Notes    []string `json:"notes,omitempty"`
	// Replays has the requests behind Differences, Failures and Reason.
	Replays []Replay `json:"-"`
}

// Counts say what became of the requests. Each is counted once, however often it was repeated.
type Counts struct {
	Sent         int `json:"sent"`
	Agreed       int `json:"agreed"`
	Differed     int `json:"differed"`
	FailedOnBoth int `json:"failed_on_both"`
}

// A Difference is one thing, as each side has it.
type Difference struct {
	Kind    Kind   `json:"kind"`
	Field   string `json:"field,omitempty"`
	Request string `json:"request,omitempty"`
	// Response counts from 1, and is 0 if there was only one.
	Response int     `json:"response,omitempty"`
	Output   string  `json:"output,omitempty"`
	Index    []int64 `json:"index,omitzero"`
	A        string  `json:"a"`
	B        string  `json:"b"`
	// ByChance says that a side differs from itself here too.
	ByChance bool `json:"nondeterministic,omitempty"`
}

// A place is where differences are, in whichever request.
type place struct {
	kind   Kind
	output string
}

func (d Difference) place() place { return place{d.Kind, d.Output} }

// A Failure is a request that both sides refused with the same status.
type Failure struct {
	Request string `json:"request"`
	A       string `json:"a"`
	B       string `json:"b"`
}

// Latency is that of the requests that both sides answered, one at a time.
type Latency struct {
	A Times `json:"a"`
	B Times `json:"b"`
	// Ratio is B's median over A's.
	Ratio float64 `json:"ratio"`
}

// Times are one side's latencies.
type Times struct {
	MedianMS float64 `json:"median_ms"`
	P90MS    float64 `json:"p90_ms"`
}

func summarize(latencies [2][]time.Duration) *Latency {
	if len(latencies[0]) == 0 {
		return nil
	}
	var times [2]Times
	for side, all := range latencies {
		slices.Sort(all)
		percentile := func(p int) float64 { return float64(max(all[(len(all)*p+99)/100-1], 1)) / float64(time.Millisecond) }
		times[side] = Times{percentile(50), percentile(90)}
	}
	return &Latency{times[0], times[1], times[1].MedianMS / times[0].MedianMS}
}
