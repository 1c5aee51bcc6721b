package perf

// A Result is the measurement of one Load. Its JSON is released: names stay, and no number is
// NaN or infinite.
type Result struct {
	Load
	// Throughput is in rows a second: a request with a batch of 8 counts 8 times.
	Throughput        float64 `json:"throughput"`
	RequestsPerSecond float64 `json:"requests_per_second"`
	// Latency runs from when a request was due to the end of its answer. It covers the requests
	// that succeeded and those counted in Unanswered.
	Latency Distribution `json:"latency"`
	// JudgedLatencyMS is the mean latency, or that at Options.Percentile.
	JudgedLatencyMS float64 `json:"judged_latency_ms"`

	Seconds float64 `json:"duration_seconds"`
	// Requests counts those that succeeded, and Errors those that failed.
	Requests int64 `json:"requests"`
	Errors   int64 `json:"errors"`
	// Unanswered counts requests that were overdue at the end and were given up. Latency has the
	// time they had waited by then.
	Unanswered int64 `json:"unanswered"`
	// ErrorMessages has the commonest first.
	ErrorMessages []ErrorCount `json:"error_messages,omitempty"`

	Stream  *Stream      `json:"stream,omitempty"`
	Tokens  *Tokens      `json:"tokens,omitempty"`
	Goodput *Goodput     `json:"goodput,omitempty"`
	Server  *ServerSplit `json:"server,omitempty"`
	Client  Client       `json:"client"`

	// Stable says that the last three windows agreed. A fixed count or duration is not judged: it
	// is not Stable, and has no Unstable warning either.
	Stable bool `json:"stable"`
	// Windows has every window measured. The figures above are of those that are Reported.
	Windows  []Window  `json:"windows"`
	Warnings []Warning `json:"warnings,omitempty"`

	// silent says that the server stopped answering.
	silent bool
}

// A Distribution is of durations in milliseconds. Percentiles are right to three digits.
type Distribution struct {
	Mean   float64 `json:"mean_ms"`
	StdDev float64 `json:"stddev_ms"`
	Min    float64 `json:"min_ms"`
	P50    float64 `json:"p50_ms"`
	P90    float64 `json:"p90_ms"`
	P95    float64 `json:"p95_ms"`
	P99    float64 `json:"p99_ms"`
	P999   float64 `json:"p99_9_ms"`
	Max    float64 `json:"max_ms"`
}

// An ErrorCount is how many requests failed with one message. The message is the server's text.
type ErrorCount struct {
	Message string `json:"message"`
	Count   int64  `json:"count"`
}

// Stream describes answers that came in parts.
type Stream struct {
	// FirstResponse is, for a language model, the time to the first token.
	FirstResponse      Distribution `json:"first_response"`
	ResponsesPerSecond float64      `json:"responses_per_second"`
}

// Tokens describes a language model's answers. The times are nil unless they were streamed.
type Tokens struct {
	OutputPerSecond float64 `json:"output_tokens_per_second"`
	PromptPerSecond float64 `json:"prompt_tokens_per_second"`
	MeanPrompt      float64 `json:"mean_prompt_tokens"`
	MeanCached      float64 `json:"mean_cached_tokens"`
	MeanOutput      float64 `json:"mean_output_tokens"`
	// Estimated says that some counts are not the server's.
	Estimated  bool          `json:"estimated"`
	FirstToken *Distribution `json:"time_to_first_token,omitempty"`
	// BetweenTokens is over every gap between two tokens, and PerToken over each request's mean gap.
	BetweenTokens *Distribution `json:"time_between_tokens,omitempty"`
	PerToken      *Distribution `json:"time_per_output_token,omitempty"`
}

// Goodput counts the requests that succeeded within Options.Limits.
type Goodput struct {
	RequestsPerSecond float64 `json:"requests_per_second"`
	// Fraction is their share of all requests, failed and unanswered ones included.
	Fraction float64 `json:"fraction"`
}

// A ServerSplit is the server's account of the same time, with other clients' requests if it had
// any. Durations are means for a request.
type ServerSplit struct {
	Model           string        `json:"model"`
	Version         string        `json:"version,omitempty"`
	Requests        uint64        `json:"requests"`
	Executions      uint64        `json:"executions"`
	CacheHits       uint64        `json:"cache_hits"`
	MeanBatchSize   float64       `json:"mean_batch_size"`
	TotalMS         float64       `json:"total_ms"`
	QueueMS         float64       `json:"queue_ms"`
	ComputeInputMS  float64       `json:"compute_input_ms"`
	ComputeInferMS  float64       `json:"compute_infer_ms"`
	ComputeOutputMS float64       `json:"compute_output_ms"`
	Members         []ServerSplit `json:"members,omitempty"`
}

// ComputeMS is the sum of the three phases of computing.
func (s *ServerSplit) ComputeMS() float64 {
	return s.ComputeInputMS + s.ComputeInferMS + s.ComputeOutputMS
}

// Client describes the load generator itself.
type Client struct {
	// CPUCores is the CPU time that this process used in a second.
	CPUCores float64 `json:"cpu_cores"`
	// Lateness is how long after they were due an open loop sent its requests, of those that did
	// not have to wait for Options.MaxInFlight.
	Lateness *Distribution `json:"lateness,omitempty"`
}

// A Window is one stretch of a measurement.
type Window struct {
	Seconds         float64 `json:"duration_seconds"`
	Requests        int64   `json:"requests"`
	Errors          int64   `json:"errors"`
	Throughput      float64 `json:"throughput"`
	JudgedLatencyMS float64 `json:"judged_latency_ms"`
	MaxLatencyMS    float64 `json:"max_latency_ms"`
	// Reported is false for the first windows of a stable result, if they were unlike the last.
	Reported bool `json:"reported"`
}

// A Warning is a reason to doubt a Result. Message is a sentence for the user.
type Warning struct {
	Kind    WarningKind `json:"kind"`
	Message string      `json:"message"`
}

// A WarningKind is for programs to tell warnings apart.
type WarningKind string

// The kinds of Warning.
const (
	Unstable     WarningKind = "unstable"
	Overloaded   WarningKind = "overloaded"   // the server did not keep up with the rate
	ClientBound  WarningKind = "client_bound" // the generator was the bottleneck
	TimedOut     WarningKind = "timed_out"    // requests went unanswered
	Interrupted  WarningKind = "interrupted"
	NoStatistics WarningKind = "no_statistics"
	LeftOut      WarningKind = "left_out" // errors or a stall came before the reported windows
	UnusedLimit  WarningKind = "unused_limit"
)

// Warned says whether r has a warning of that kind.
func (r *Result) Warned(kind WarningKind) bool {
	for _, w := range r.Warnings {
		if w.Kind == kind {
			return true
		}
	}
	return false
}
