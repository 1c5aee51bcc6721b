package cli

import (
	"math"
	"time"

	"neso/internal/perf"
)

// flagGroups has perf_analyzer's flags under its names. Where it has only a letter, the long
// name is Neso's own.
func (s *perfSettings) flagGroups() []group {
	const most = math.MaxInt32
	return []group{
		{"Model and server", append([]flag{
			{name: "model", short: "m", arg: "NAME", own: true, set: text(&s.model), help: "the model to measure"},
			{name: "model-version", short: "x", arg: "N", own: true, set: text(&s.version), help: "its version (default the server's choice)"},
			{name: "service-kind", arg: "triton|openai", initial: "triton", completions: []string{"triton", "openai"}, set: s.setServiceKind, help: "KServe v2, or the OpenAI API"},
		}, s.server.flags()...)},
		{"Load", []flag{
			{name: "concurrency-range", arg: "START[:END[:STEP]]", set: s.setLevels(false), help: "keep so many requests in flight (default 1)"},
			{name: "request-rate-range", arg: "START[:END[:STEP]]", set: s.setLevels(true), help: "send so many a second, whatever the server does"},
			{name: "request-distribution", arg: "KIND", completions: []string{"constant", "poisson"}, set: oneOf(&s.levels.Arrivals, "constant", "poisson"), help: "space them as constant (the default) or poisson"},
			{name: "latency-threshold", short: "l", arg: "MS", set: duration(&s.latencyLimit, time.Millisecond), help: "stop a range once the latency is above this"},
			{name: "latency-budget", arg: "TIME", own: true, set: positiveTime(&s.latencyLimit), help: "as -l with --percentile 99, such as 50ms"},
			{name: "binary-search", set: boolean(&s.levels.Binary), help: "bisect the range for the most load within that latency"},
			{name: "scenario", arg: "offline|server", own: true, completions: []string{"offline", "server"}, set: oneOf(&s.scenario, "offline", "server"), help: "find the most throughput, or the most within the limits"},
			{name: "max-in-flight", arg: "N", own: true, set: integer(&s.options.MaxInFlight, 1, perf.MaxConcurrency), help: "at a rate, requests beyond these wait (default 1024)"},
		}},
		{"Measurement", []flag{
			{name: "measurement-interval", short: "p", arg: "MS", set: positiveMilliseconds(&s.options.Interval), help: "the least length of a window (default 1000)"},
			{name: "measurement-request-count", arg: "N", set: integer(&s.options.WindowRequests, 1, most), help: "the least requests in a window (default 10)"},
			{name: "measurement-mode", arg: "MODE", set: oneOf(&s.windowMode, "time_windows", "count_windows")},
			{name: "stability-percentage", short: "s", arg: "PERCENT", set: percentage(&s.options.Stability, math.SmallestNonzeroFloat64, math.MaxFloat64), help: "how far the last three windows may differ (default 10)"},
			{name: "max-trials", short: "r", arg: "N", set: integer(&s.options.MaxTrials, 1, most), help: "the most windows at one level (default 10)"},
			{name: "percentile", arg: "N", set: s.setPercentile, help: "judge by this percentile of latency, not the mean"},
			{name: "request-count", arg: "N", set: integer(&s.options.RequestCount, 0, most), help: "send exactly so many at each level, in place of windows"},
			{name: "duration", arg: "TIME", own: true, set: positiveTime(&s.options.Duration), help: "measure each level for so long, in place of windows"},
			{name: "warmup-request-count", arg: "N", set: integer(&s.options.WarmupRequests, 0, most), help: "send at least so many before measuring"},
			{name: "request-timeout", arg: "TIME", own: true, set: positiveTime(&s.options.Timeout), help: "give up when no answer comes for so long (default 2m)"},
		}},
		{"Requests", append([]flag{
			{name: "batch-size", short: "b", arg: "N", own: true, initial: "1", set: integer(&s.batchSize, 1, most), help: "rows in a request"},
			{name: "streaming", set: boolean(&s.streaming), help: "use a gRPC stream, or stream a language model's tokens"},
			{name: "random-seed", arg: "N", own: true, set: integer(&s.seed, 0, most), help: "choose other generated inputs and arrival times"},
			{name: "grpc-compression-algorithm", arg: "NAME", set: oneOf(&s.compression, "none", "gzip", "deflate"), help: "compress requests with gzip or deflate"},
		}, s.tensorFlags()...)},
		s.llm.flags(),
		{"Output", []flag{
			{name: "csv", short: "f", arg: "FILE", own: true, set: outputPath(&s.csvPath), help: "write a row for each level"},
			{name: "html", arg: "FILE", own: true, set: outputPath(&s.htmlPath), help: "write a report with charts"},
			{name: "json", own: true, set: boolean(&s.json), help: "print JSON in place of the tables"},
			{name: "verbose", short: "v", own: true, set: boolean(&s.verbose), help: "print every window too"},
		}},
		s.server.tlsFlags(),
		{"", append(s.deprecatedFlags(), analyzerOnlyFlags()...)},
	}
}

// tensorFlags say what to send to a model that is not measured as a language model.
func (s *perfSettings) tensorFlags() []flag {
	const most = math.MaxInt32
	return []flag{
		{name: "input-data", arg: "FILE", repeatable: true, set: paths(&s.inputData), help: "a JSON file, a folder, random or zero"},
		{name: "shape", arg: "INPUT:D1,D2...", repeatable: true, set: s.addShape, help: "an input's shape, without the batch"},
		{name: "string-length", arg: "N", set: integer(&s.stringLength, 1, most), help: "the length of generated strings (default 128)"},
		{name: "string-data", arg: "TEXT", set: text(&s.stringData), help: "send this for every generated string"},
		{name: "input-tensor-format", arg: "binary|json", set: oneOf(&s.inputFormat, "binary", "json"), help: "how HTTP requests carry tensors (default binary)"},
		{name: "output-tensor-format", arg: "binary|json", set: oneOf(&s.outputFormat, "binary", "json"), help: "how HTTP responses do (default binary)"},
		{name: "request-parameter", arg: "NAME:VALUE:TYPE", repeatable: true, set: s.addParameter, help: "add a bool, int or string to each request"},
		{name: "sequence-length", arg: "N", set: integer(&s.calls.SequenceLength, 1, most), help: "requests in a sequence (default 20, or as in the file)"},
		{name: "sequence-length-variation", arg: "PERCENT", initial: "20", set: percentage(&s.calls.SequenceLengthVariation, 0, 100), help: "how far a length may be from that"},
		{name: "sequence-id-range", arg: "START[:END]", set: s.setSequenceIDs, help: "take sequences' IDs from START, and below END"},
		{name: "bls-composing-models", arg: "NAME[:VERSION],...", set: commaList(&s.calledModels), help: "show the server's times for these models too"},
	}
}

// deprecatedFlags are perf_analyzer's older spellings.
func (s *perfSettings) deprecatedFlags() []flag {
	const search = refusal("write the range as --concurrency-range START:END")
	return []flag{
		{name: "data-directory", arg: "DIR", set: paths(&s.inputData)},
		{name: "zero-input", short: "z", own: true, set: s.setZeroInput},
		{name: "concurrency", short: "t", arg: "N", own: true, set: s.setLevels(false)},
		{name: "max-concurrency", short: "c", arg: "N", own: true, set: always(search)},
		{name: "dynamic-concurrency", short: "d", own: true, set: ifTrue(search)},
	}
}

// analyzerOnlyFlags ask for what only perf_analyzer has. One is refused if the figures would not
// be those that it asks for.
func analyzerOnlyFlags() []flag {
	const (
		threads   = inert("each request in flight is sent by itself, on as many threads as there are cores")
		inProcess = inert("the server is called over the network")
		metrics   = inert("the server's metrics are not collected; 'neso tune' reports memory and power")
		trace     = inert("the server's tracing is left as it is")
		schedule  = refusal("this kind of load is not supported; use --concurrency-range, or --request-rate-range with --request-distribution")
	)
	return []flag{
		// The CSV always has the verbose columns, and a sequence never has two requests in flight.
		{name: "verbose-csv", set: ifTrue(nil)},
		{name: "serial-sequences", set: ifTrue(nil)},
		{name: "sync", set: ifTrue(nil)},

		{name: "async", short: "a", set: ifTrue(threads)},
		{name: "max-threads", arg: "N", set: always(threads)},
		{name: "num-of-sequences", arg: "N", set: always(inert("each request in flight has a sequence of its own; --max-in-flight bounds them"))},
		{name: "output-shared-memory-size", arg: "N", set: always(inert("shared memory is not used"))},
		{name: "model-signature-name", arg: "NAME", set: always(inert("it is for TensorFlow Serving"))},
		{name: "triton-server-directory", arg: "DIR", set: always(inProcess)},
		{name: "model-repository", arg: "DIR", set: always(inProcess)},
		{name: "collect-metrics", set: ifTrue(metrics)},
		{name: "metrics-url", arg: "URL", set: always(metrics)},
		{name: "metrics-interval", arg: "MS", set: always(metrics)},
		{name: "trace-level", arg: "LEVEL", set: unless(trace, "off")},
		{name: "trace-rate", arg: "N", set: always(trace)},
		{name: "trace-count", arg: "N", set: always(trace)},
		{name: "log-frequency", arg: "N", set: always(trace)},

		{name: "shared-memory", arg: "KIND", set: unless(refusal("shared memory is not supported; remove the flag to send tensors with the requests"), "none")},
		{name: "request-intervals", arg: "FILE", set: always(schedule)},
		{name: "periodic-concurrency-range", arg: "RANGE", set: always(schedule)},
		{name: "request-period", arg: "N", set: always(schedule)},
		{name: "profile-export-file", arg: "FILE", set: always(refusal("single requests are not recorded; --json has each level's distributions"))},
		{name: "enable-mpi", set: ifTrue(refusal("MPI is not supported; start the commands together, each with the same --duration"))},
	}
}
