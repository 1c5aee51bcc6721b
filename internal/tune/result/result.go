// Package result is the record of a run of neso tune: what was asked, every trial, and
// the outcome. It is what --json prints, what the report shows and what a run resumes
// from. Names, errors and diffs in it are users' text.
package result

import "time"

// Version is that of the record's format. A field may be added without raising it.
const Version = 1

// A Run is the whole record. It is complete enough to show after every trial.
type Run struct {
	Version int    `json:"version"`
	Neso    string `json:"neso"`
	// Fingerprint covers the models' files, the options and the machine. Trials are
	// reused only while it stays the same.
	Fingerprint string    `json:"fingerprint"`
	Started     time.Time `json:"started"`
	// Seconds is the time spent, over all resumptions.
	Seconds float64 `json:"seconds"`
	// ExtraSeconds is the part of it that is beyond the time budget: installs, and formats with their own time.
	ExtraSeconds float64 `json:"extra_seconds,omitempty"`
	Repository   string  `json:"repository"`
	// Models are those that were asked for and put under load.
	Models  []string `json:"models"`
	Goal    Goal     `json:"goal"`
	Machine Machine  `json:"machine"`

	Outcome Outcome `json:"outcome"`
	// Summary says in a sentence or two why the winner wins, or why nothing does.
	Summary string `json:"summary"`
	// Original and Winner are measured in turns at the end, each at its best load.
	// Winner is nil if the original stays. For [Impossible] it is the nearest.
	Original *Trial `json:"original,omitempty"`
	Winner   *Trial `json:"winner,omitempty"`
	// Rejected won the search, but not when it was measured again.
	Rejected *Trial `json:"rejected,omitempty"`
	// Changes turn the original into the winner.
	Changes []Change `json:"changes,omitempty"`

	Trials   []Trial   `json:"trials"`
	Variants []Variant `json:"variants,omitempty"`
	// Notes are what else the user should know, a sentence each.
	Notes []string `json:"notes,omitempty"`
	// OutputStamp is the state in which the run left its folder of models, so that a
	// later run does not replace what the user has changed there.
	OutputStamp string `json:"output_stamp,omitempty"`
}

// An Outcome is how a run ended.
type Outcome string

// The outcomes.
const (
	// Unfinished is a run in progress or interrupted. It has trials and no winner.
	Unfinished Outcome = "unfinished"
	// Improved has a winner that meets the goal and beats the original.
	Improved Outcome = "improved"
	// Unchanged found nothing better than the original, which meets the goal.
	Unchanged Outcome = "unchanged"
	// Impossible found nothing that meets the goal.
	Impossible Outcome = "impossible"
)

// An Objective is what the search makes as good as it can.
type Objective string

// The objectives.
const (
	Throughput Objective = "throughput"
	Latency    Objective = "latency"
	Memory     Objective = "memory"
	Power      Objective = "power"
)

// A Goal is an objective and its constraints. A constraint of zero is none. Those on
// latency and throughput hold for each model under load.
type Goal struct {
	Objective Objective `json:"objective"`
	// Percentile is the one that "latency" means throughout: 50, 90, 95 or 99.
	Percentile        int     `json:"percentile"`
	LatencyBudgetMS   float64 `json:"latency_budget_ms,omitempty"`
	MinThroughput     float64 `json:"min_throughput,omitempty"`
	MemoryBudgetBytes int64   `json:"memory_budget_bytes,omitempty"`
	PowerBudgetWatts  float64 `json:"power_budget_watts,omitempty"`
	TimeBudgetSeconds float64 `json:"time_budget_seconds"`
}

// Meets reports whether m is within every constraint.
func (g Goal) Meets(m *Measurement) bool { return m != nil && g.Excess(m) <= 1 }

// Excess is the factor by which m misses its worst constraint: at most 1 if it meets all.
func (g Goal) Excess(m *Measurement) float64 {
	var worst float64
	for _, c := range [][2]float64{
		{m.Latency.At(g.Percentile), g.LatencyBudgetMS},
		{float64(m.MemoryBytes), float64(g.MemoryBudgetBytes)},
		{m.PowerWatts, g.PowerBudgetWatts},
		{g.MinThroughput, m.LeastThroughput()},
	} {
		if c[1] > 0 {
			worst = max(worst, c[0]/c[1])
		}
	}
	return worst
}

// A Machine is where the trials ran.
type Machine struct {
	CPU         string   `json:"cpu"`
	Threads     int      `json:"threads"`
	MemoryBytes int64    `json:"memory_bytes"`
	GPUs        []string `json:"gpus,omitempty"`
	// PowerSource is "NVML", "RAPL", "NVML and RAPL", or empty if power is not measured.
	PowerSource string `json:"power_source,omitempty"`
}

// A Trial is one configuration under one load.
type Trial struct {
	// Number counts from 1. A final measurement has that of the trial that it repeats.
	Number int `json:"number"`
	// Original marks the user's own configuration.
	Original bool `json:"original,omitempty"`
	// Settings has an entry for each tuned model.
	Settings []Settings `json:"settings"`
	// Concurrency is the number of requests in flight, which Load divides among the models.
	Concurrency int            `json:"concurrency"`
	Load        map[string]int `json:"load"`
	// Reason says in a few words why it was tried.
	Reason string `json:"reason,omitempty"`
	// Measurement is nil if the trial failed, and then Error says why.
	Measurement *Measurement `json:"measurement,omitempty"`
	Error       string       `json:"error,omitempty"`
	// Differs says that it failed because its answers were not the original's.
	Differs bool `json:"differs,omitempty"`
	// Seconds is what the trial cost, the server's start included.
	Seconds float64 `json:"seconds"`
}

// Settings are what the search chose for one model.
type Settings struct {
	Model string `json:"model"`
	// Variant names a [Variant]. Empty is the model's own format.
	Variant string `json:"variant,omitempty"`
	// MaxBatchSize is the most rows that the batcher joins, and zero without one.
	MaxBatchSize    int   `json:"batch_size"`
	DynamicBatching bool  `json:"dynamic_batching"`
	QueueDelayUS    int64 `json:"queue_delay_us"`
	Instances       int   `json:"instances"`
	// Threads is for each instance. Zero leaves it to the server.
	Threads int `json:"threads"`
}

// A Measurement is how a server did under load.
type Measurement struct {
	// Throughput is in inferences a second, over all models under load.
	Throughput float64 `json:"throughput"`
	// Latency is, at each percentile, that of the slowest model under load.
	Latency  Percentiles `json:"latency_ms"`
	Requests int64       `json:"requests"`
	// MemoryBytes is the peak proportional set size of the server and its workers.
	MemoryBytes    int64 `json:"memory_bytes"`
	GPUMemoryBytes int64 `json:"gpu_memory_bytes,omitempty"`
	// CPUCores is the CPU time of the same processes over the time measured.
	CPUCores float64 `json:"cpu_cores"`
	// PowerWatts is the whole machine's, and zero if nothing reports it.
	PowerWatts float64 `json:"power_watts,omitempty"`
	// Models are those under load, then the members of their ensembles.
	Models []ModelMeasurement `json:"models,omitempty"`
}

// LeastThroughput is that of the slowest model under load.
func (m *Measurement) LeastThroughput() float64 {
	least := m.Throughput
	for _, model := range m.Models {
		if model.Latency != nil {
			least = min(least, model.Throughput)
		}
	}
	return least
}

// Percentiles are latencies in milliseconds.
type Percentiles struct {
	P50 float64 `json:"p50"`
	P90 float64 `json:"p90"`
	P95 float64 `json:"p95"`
	P99 float64 `json:"p99"`
}

// At is the latency at a [Goal]'s percentile.
func (p Percentiles) At(percentile int) float64 {
	switch percentile {
	case 50:
		return p.P50
	case 90:
		return p.P90
	case 95:
		return p.P95
	default:
		return p.P99
	}
}

// A ModelMeasurement is one model's share, with the server's own split of a request's time.
type ModelMeasurement struct {
	Model      string  `json:"model"`
	Throughput float64 `json:"throughput"`
	// RequestsPerSecond differs from Throughput if a request has several rows.
	RequestsPerSecond float64 `json:"requests_per_second"`
	// Latency is nil for a model that only other models call.
	Latency   *Percentiles `json:"latency_ms,omitempty"`
	QueueMS   float64      `json:"queue_ms"`
	ComputeMS float64      `json:"compute_ms"`
	MeanBatch float64      `json:"mean_batch"`
}

// A Variant is a model in another format.
type Variant struct {
	Model string `json:"model"`
	Name  string `json:"name"`
	Lossy bool   `json:"lossy,omitempty"`
	// Status is "kept", "rejected" for its answers, "failed" or "skipped".
	Status string `json:"status"`
	// Checked says on what inputs. Mismatches is the share of an output's integers or strings that differed.
	Checked    string  `json:"checked,omitempty"`
	Mismatches float64 `json:"mismatches"`
	// Deviation is how far its outputs were from the original's, to compare with Tolerance.
	Deviation float64 `json:"deviation"`
	Tolerance float64 `json:"tolerance"`
	// Rejected says why it was not searched. It is empty for one that was.
	Rejected string `json:"rejected,omitempty"`
}

// A Change is what differs in one model's folder.
type Change struct {
	Model string `json:"model"`
	// Diff is a unified diff of its config.
	Diff string `json:"diff"`
}
