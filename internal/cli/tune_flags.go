package cli

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"neso/internal/infer"
	"neso/internal/perf"
	"neso/internal/perf/inputs"
	"neso/internal/perf/kserve"
	"neso/internal/tune"
	"neso/internal/tune/result"
	"neso/internal/tune/variant"
)

// tuneSettings is what the flags of tune ask for.
type tuneSettings struct {
	tune.Options
	// server is where the flags that are passed on to the servers are checked.
	server settings
	asJSON bool

	// resolve folds these into Options.
	repositories, inputData, shapes []string
	latencyBudget, timeBudget       time.Duration
}

func (s *tuneSettings) flags() []group {
	goal, tolerances := &s.Goal, &s.Variants
	objectives := []string{string(result.Throughput), string(result.Latency), string(result.Memory), string(result.Power)}
	groups := []group{
		{"Flags", []flag{
			{name: "model-repository", alias: "model-store", arg: "DIR", repeatable: true, set: paths(&s.repositories), help: "the folder of models, which is only read"},
			{name: "model", short: "m", arg: "NAME", repeatable: true, set: s.addModel, help: "a model to tune; several are loaded together"},
			{name: "output", arg: "DIR", set: outputPath(&s.Output), help: "where the tuned models and the report go"},
			{name: "time-budget", arg: "TIME", initial: "2m", set: positiveTime(&s.timeBudget), help: "how long to take in all"},
			{name: "json", set: boolean(&s.asJSON), help: "print the whole record in place of the summary"},
		}},
		{"Goal", []flag{
			{name: "objective", arg: "WHAT", initial: objectives[0], set: oneOf(&goal.Objective, objectives...), help: "throughput, latency, memory or power", completions: objectives},
			{name: "latency-budget", arg: "TIME", set: positiveTime(&s.latencyBudget), help: "the most latency for each model, such as 50ms"},
			{name: "percentile", arg: "N", initial: "99", set: s.setPercentile, help: "the latency that counts: 50, 90, 95 or 99", completions: []string{"50", "90", "95", "99"}},
			{name: "min-throughput", arg: "N", set: quantity(&goal.MinThroughput), help: "the fewest inferences a second for each model"},
			{name: "memory-budget", arg: "SIZE", set: size(&goal.MemoryBudgetBytes), help: "the most memory for the server and its workers"},
			{name: "power-budget", arg: "WATTS", set: quantity(&goal.PowerBudgetWatts), help: "the most power for the processors and cards"},
			{name: "max-concurrency", arg: "N", initial: "1024", set: integer(&s.MaxConcurrency, 1, perf.MaxConcurrency), help: "the most requests in flight to each model"},
		}},
		{"Requests, as for perf", []flag{
			{name: "protocol", short: "i", arg: "NAME", initial: "http", set: oneOf(&s.Protocol, string(kserve.HTTP), string(kserve.GRPC)), help: "http or grpc", completions: []string{"http", "grpc"}},
			{name: "batch-size", short: "b", arg: "N", initial: "1", set: integer(&s.Inputs.BatchSize, 1, math.MaxInt32), help: "rows in a request"},
			{name: "input-data", arg: "[MODEL=]FILE", repeatable: true, set: paths(&s.inputData), help: "a JSON file, a folder, random or zero"},
			{name: "shape", arg: "INPUT:D1,D2...", repeatable: true, set: s.addShape, help: "an input's shape, without the batch"},
			{name: "string-length", arg: "N", set: integer(&s.Inputs.StringLength, 1, math.MaxInt32), help: "the length of generated strings (default 128)"},
			{name: "string-data", arg: "TEXT", set: text(&s.Inputs.StringData), help: "send this for every generated string"},
		}},
		{"Formats and answers", []flag{
			{name: "formats", arg: "NAME,...", initial: "all", set: s.setFormats, help: "other formats to try, or none", completions: append(formatNames(), "all", "none")},
			{name: "tolerance", arg: "X", initial: fmt.Sprint(variant.DefaultTolerance), set: quantity(&tolerances.Exact.Deviation), help: "how far a float may be from the original's"},
			{name: "lossy-tolerance", arg: "X", initial: fmt.Sprint(variant.DefaultLossyTolerance), set: quantity(&tolerances.Lossy.Deviation), help: "the same for a lossy format"},
			{name: "lossy-mismatches", arg: "X", initial: "0", set: quantity(&tolerances.Lossy.Mismatches), help: "the share of its other values that may differ"},
			{name: "convert-timeout", arg: "TIME", set: positiveTime(&tolerances.TimeLimit), help: "time for each format, beyond the time budget"},
		}},
		{"Servers, as for serve", slices.Concat(
			passedOn(&s.Launcher.Flags, s.server.pick("disable-auto-complete-config", "strict-model-config", "backend-config", "backend-directory", "backend-libraries", "threads")),
			passedOn(&s.Launcher.ServeFlags, s.server.pick("python-requirements", "min-supported-compute-capability")),
		)},
		{"Runtimes", passedOn(&s.Launcher.Flags, runtimeFlags(&s.server.Runtimes))},
	}
	for _, g := range groups {
		for i := range g.flags {
			g.flags[i].own = true
		}
	}
	return groups
}

// passedOn has each of the flags also add itself to a command line.
func passedOn(line *[]string, flags []flag) []flag {
	for i, f := range flags {
		flags[i].set = func(value string) error {
			*line = append(*line, "--"+f.name+"="+value)
			return f.set(value)
		}
	}
	return flags
}

func quantity(to *float64) setter {
	return func(value string) (err error) {
		if *to, err = strconv.ParseFloat(value, 64); err != nil || !(*to >= 0) || math.IsInf(*to, 0) {
			return errors.New("expected a number that is not negative")
		}
		return nil
	}
}

func (s *tuneSettings) addModel(name string) error {
	if !slices.Contains(s.Models, name) {
		s.Models = append(s.Models, name)
	}
	return nil
}

func (s *tuneSettings) addShape(value string) error {
	s.shapes = append(s.shapes, value)
	return nil
}

func (s *tuneSettings) setPercentile(value string) error {
	if err := oneOf(&value, "50", "90", "95", "99")(value); err != nil {
		return err
	}
	return integer(&s.Goal.Percentile, 50, 99)(value)
}

func formatNames() (names []string) {
	for _, format := range variant.Formats {
		names = append(names, string(format))
	}
	return names
}

func (s *tuneSettings) setFormats(value string) error {
	switch value {
	case "all":
		s.Formats = variant.Formats
	case "none":
	default:
		s.FormatsNamed = true
		for name := range strings.SplitSeq(value, ",") {
			var format variant.Format
			if oneOf(&format, formatNames()...)(name) != nil {
				return fmt.Errorf("there is no format %s; expected all, none, or some of %s", infer.Quote(name), strings.Join(formatNames(), ", "))
			}
			s.Formats = append(s.Formats, format)
		}
	}
	return nil
}

// resolve settles what depends on more than one flag.
func (s *tuneSettings) resolve() (err error) {
	switch {
	case len(s.repositories) == 0:
		return errors.New("no models to tune: name their folder with --model-repository DIR")
	case len(s.repositories) > 1:
		return errors.New("--model-repository is given more than once; name the one folder that holds the models to tune")
	case len(s.Models) == 0:
		return errors.New("no model to tune: name it with -m MODEL")
	case s.Output == "":
		return errors.New("nowhere to write: name a folder for the tuned models and the report with --output DIR")
	}
	s.Repository, s.Threads, s.Runtimes = s.repositories[0], s.server.Threads, &s.server.Runtimes
	s.Goal.LatencyBudgetMS, s.Goal.TimeBudgetSeconds = float64(s.latencyBudget)/float64(time.Millisecond), s.timeBudget.Seconds()
	s.InputData = map[string][]string{}
	for _, value := range s.inputData {
		if model, data, ok := strings.Cut(value, "="); ok && slices.Contains(s.Models, model) {
			s.InputData[model] = append(s.InputData[model], data)
		} else {
			s.Inputs.Data = append(s.Inputs.Data, value)
		}
	}
	s.Inputs.Shapes, err = inputs.ParseShapes(s.shapes)
	return err
}
