package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"neso/internal/perf"
	"neso/internal/perf/kserve"
)

// perfSettings is what the flags of perf ask for.
type perfSettings struct {
	model, version, serviceKind string
	server                      endpoint
	// client is nil for an OpenAI server.
	client *kserve.Client

	levels       perf.Range
	scenario     string
	latencyLimit time.Duration
	windowMode   string
	options      perf.Options

	streaming                       bool
	seed, batchSize, stringLength   int
	inputData, shapes, calledModels []string
	stringData, compression         string
	inputFormat, outputFormat       string
	calls                           kserve.TargetOptions
	llm                             llmSettings

	csvPath, htmlPath string
	json, verbose     bool

	flags *flagSet
	// warnings are those not yet shown.
	warnings []warning
}

// given says whether a flag was on the command line.
func (s *perfSettings) given(name string) bool {
	return slices.ContainsFunc(s.flags.flags, func(f *givenFlag) bool { return f.name == name && len(f.values) > 0 })
}

// ignore warns of those of the flags that were given.
func (s *perfSettings) ignore(reason string, names ...string) {
	for _, name := range names {
		if s.given(name) {
			s.warnings = append(s.warnings, warning{"--" + name, reason})
		}
	}
}

// read fills s from its flags. Only the address and the key have variables: a NESO_MODEL or
// NESO_DURATION that was set for another purpose must not change a measurement.
func (s *perfSettings) read(getenv func(string) string) (err error) {
	s.levels = perf.Range{Start: 1, End: 1, Step: 1}
	s.warnings, err = s.flags.apply(func(name string) string {
		if name == variable("api-key") {
			return getenv(name)
		}
		return ""
	})
	if err != nil {
		return err
	}
	if s.model == "" {
		return errors.New("name the model with -m NAME; see 'neso perf --help'")
	}
	for _, rivals := range [][]string{
		{"concurrency-range", "concurrency", "request-rate-range"}, {"latency-threshold", "latency-budget"},
	} {
		if given := slices.DeleteFunc(rivals, func(name string) bool { return !s.given(name) }); len(given) > 1 {
			return fmt.Errorf("give --%s or --%s, not both", given[0], given[1])
		}
	}
	if err := s.resolveProtocol(); err != nil {
		return err
	}
	if err := s.resolveLoad(); err != nil {
		return err
	}
	s.resolveWindows()
	if err := s.options.Check(); err != nil {
		return err
	}
	if err := s.server.resolve(getenv); err != nil {
		return err
	}
	if err := s.llm.settle(s); err != nil {
		return err
	}
	if s.scenario == "server" && s.options.Limits == (perf.Limits{}) {
		return errors.New("--scenario server needs a limit, such as --latency-budget 50ms or --goodput time_to_first_token:300")
	}
	return nil
}

func (s *perfSettings) resolveProtocol() error {
	if s.server.protocol == "grpc" {
		if s.serviceKind == "openai" {
			return errors.New("the OpenAI API is over HTTP; remove -i grpc")
		}
		s.ignore("gRPC has only one format", "input-tensor-format", "output-tensor-format")
		s.inputFormat, s.outputFormat = "", ""
	} else if s.compression != "none" {
		s.ignore("the protocol is HTTP", "grpc-compression-algorithm")
		s.compression = ""
	}
	return nil
}

func (s *perfSettings) resolveLoad() error {
	s.options.Seed = uint64(s.seed)
	if !s.given("percentile") && (s.given("latency-budget") || s.scenario == "server") {
		s.options.Percentile = 99
	}
	if s.scenario != "" {
		return s.resolveScenario()
	}
	if !s.levels.Rates {
		s.ignore("there is no --request-rate-range", "request-distribution", "max-in-flight")
		s.levels.Arrivals = ""
	}
	s.levels.Threshold = s.latencyLimit
	return s.levels.Check()
}

func (s *perfSettings) resolveScenario() error {
	s.options.Limits.Latency = s.latencyLimit
	ranged := s.given("concurrency-range") || s.given("concurrency")
	switch {
	case s.levels.Rates || s.levels.Binary || s.levels.Start != s.levels.End || ranged && s.scenario == "server":
		return fmt.Errorf("--scenario %s searches for its own load; remove the range and any --binary-search", s.scenario)
	case s.scenario == "offline":
		s.ignore("the Offline scenario sends at no rate", "request-distribution")
		if !ranged {
			s.levels.Start = 0
			return nil
		}
		s.ignore("the concurrency is given", "max-in-flight")
		return s.levels.Check()
	case s.options.Percentile == 0:
		return errors.New("--scenario server holds a percentile to the limits, not the mean; remove --percentile -1")
	case s.levels.Arrivals == perf.Constant:
		s.ignore("the Server scenario has Poisson arrivals", "request-distribution")
	}
	return nil
}

func (s *perfSettings) resolveWindows() {
	const countWindowRequests = 50 // perf_analyzer's default
	if s.options.RequestCount > 0 || s.options.Duration > 0 {
		s.ignore("a fixed count or duration has no windows", "measurement-interval", "stability-percentage", "max-trials")
		s.options.Interval, s.options.Stability, s.options.MaxTrials = 0, 0, 0
	}
	if s.options.RequestCount > 0 {
		s.ignore("--request-count sets the number", "measurement-mode", "measurement-request-count")
		s.options.WindowRequests = 0
	} else if s.windowMode == "count_windows" {
		s.options.WindowRequests = cmp.Or(s.options.WindowRequests, countWindowRequests)
	}
}
