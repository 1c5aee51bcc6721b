// Package search chooses which configurations to measure, and judges the results.
//
// It does no I/O and reads no clock. Every function is a pure one of the problem and
// the trials so far, so a run resumes by passing its stored trials again.
package search

import "time"

// Settings are what can be tuned in one model.
type Settings struct {
	// Variant names a format. It is empty for the model's own.
	Variant string `json:"variant,omitempty"`
	// Batch is the most rows that the batcher aims to join, or 0 for no batcher.
	Batch      int           `json:"batch"`
	QueueDelay time.Duration `json:"queue_delay_ns"`
	Instances  int           `json:"instances"`
	// Threads is the number within one execution, or 0 for the backend's default.
	Threads int `json:"threads"`
}

// A Model is one whose settings are searched. A limit of 0 keeps the original's setting.
type Model struct {
	Name     string
	Original Settings
	// MaxBatch limits Batch, and lets QueueDelay be tuned too.
	MaxBatch     int
	MaxInstances int
	MaxThreads   int
	MinInstances int
	// Variants are the other formats, the most promising first.
	Variants []string
}

// A Target is a model that clients call. All targets are loaded at once.
type Target struct {
	Name string
	// Members are the Models that do an ensemble's work. It is empty for a plain model.
	Members []string
}

// An Objective is what the search improves, within the limits.
type Objective string

// The objectives. The zero value is Throughput.
const (
	// Throughput of several targets is their geometric mean, so that none is starved.
	Throughput Objective = "throughput"
	// Latency is the highest p99 of any target.
	Latency Objective = "latency"
	Memory  Objective = "memory"
	Power   Objective = "power"
)

// Limits are the constraints. Each is off at 0.
type Limits struct {
	P99 time.Duration `json:"p99_ns,omitempty"` // of each target
	// MinThroughput is for each target, in the unit of Service.Throughput.
	MinThroughput float64 `json:"min_throughput,omitempty"`
	MemoryBytes   int64   `json:"memory_bytes,omitempty"`
	Watts         float64 `json:"watts,omitempty"`
}

// A Problem is the space to search and the aim.
type Problem struct {
	Models    []Model
	Targets   []Target
	Objective Objective
	Limits    Limits
	// CPUs is the server's budget of threads.
	CPUs int
	// MaxConcurrency limits the load on each target. It is 1,024 if 0.
	MaxConcurrency int
}

// A Candidate is a configuration under a load.
type Candidate struct {
	// Settings has an entry for each Model.
	Settings map[string]Settings `json:"settings"`
	// Concurrency is the number of requests in flight to each Target.
	Concurrency map[string]int `json:"concurrency"`
	// Reason says in a few words why it is worth a trial.
	Reason string `json:"reason,omitempty"`
}

// Service is what the clients of one target saw.
type Service struct {
	Throughput float64       `json:"throughput"` // requests a second
	P99        time.Duration `json:"p99_ns"`
}

// Work is the server's account of one model. The times are means for a request.
type Work struct {
	MeanBatch float64       `json:"mean_batch"`
	Queue     time.Duration `json:"queue_ns"`
	Compute   time.Duration `json:"compute_ns"`
}

// A Measurement is a trial's result. All but Targets may be left out if unknown.
type Measurement struct {
	Targets map[string]Service `json:"targets"`
	Models  map[string]Work    `json:"models,omitempty"`
	// CPU is the number of cores that the server kept busy.
	CPU         float64 `json:"cpu,omitempty"`
	MemoryBytes int64   `json:"memory_bytes,omitempty"`
	Watts       float64 `json:"watts,omitempty"`
}

// A Trial is a candidate that was run.
type Trial struct {
	Candidate
	Measurement
	// Failed means that the server did not start, or that requests failed.
	Failed bool
	// Differs means that its answers were not the original's. That rules out any variant
	// that it used, or else batching for the models in which it turned batching on.
	Differs bool
	// Took is the trial's cost, with any start of a server.
	Took time.Duration
}

// A Point is a candidate with all of its trials pooled.
type Point struct {
	Candidate
	Measurement
	// Trials are indexes into the trials that were given.
	Trials []int
	// Unmet names each limit that it breaks: "p99", "throughput", "memory" or "power".
	Unmet []string
}

// A Verdict is what the trials show.
type Verdict struct {
	// Winner is the best point, or the nearest if none is within the limits, in which
	// case its Unmet is not empty. It has the original's settings unless others are clearly better.
	Winner Point
	// Original is the original settings at their best load. It is nil if they always failed.
	Original *Point
	// Frontier has the points that no other beats in both throughput and p99, by rising p99.
	Frontier []Point
}
