package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"neso/internal/infer"
	"neso/internal/perf"
	"neso/internal/perf/output"
)

func (p *program) perfCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "perf -m MODEL",
		Short: "Measure a model's throughput and latency on a running server",
		Long: `Measure a model's throughput and latency on a running server: Neso, Triton, or any other that
speaks KServe v2 or the OpenAI API. It takes the flags of Triton's perf_analyzer.`,
		Example: `  neso perf -m ranker --concurrency-range 1:16:5 --html report.html
  neso perf -m ranker -i grpc --request-rate-range 500 --request-distribution poisson
  neso perf -m ranker --scenario server --latency-budget 20ms`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("expected only flags, got %s; name the model with -m NAME, and repeat a flag to give it several values", infer.Quote(args[0]))
			}
			return nil
		},
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	s := &perfSettings{}
	s.flags = p.addFlags(cmd, s.flagGroups(), nil)
	s.flags.footer = "NESO_URL stands for --url, and NESO_API_KEY for --api-key. No other variable is read."
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		err := s.read(os.Getenv)
		if err == nil {
			err = s.run(cmd.Context(), cmd.OutOrStdout(), os.Stderr)
		}
		return printableError(err)
	}
	return cmd
}

// run measures, and reports whatever it has when it ends, however it ends.
func (s *perfSettings) run(ctx context.Context, stdout io.Writer, stderr *os.File) error {
	var files reportFiles
	defer files.close()
	var run *output.Run
	read := append([]string{s.llm.promptFile}, s.inputData...)
	if err := files.open("-f", s.csvPath, read, func(w io.Writer) error { return output.WriteCSV(w, run) }); err != nil {
		return err
	}
	if err := files.open("--html", s.htmlPath, read, func(w io.Writer) error { return output.WriteHTML(w, run) }); err != nil {
		return err
	}
	target, err := s.openTarget(ctx)
	if ctx.Err() != nil {
		err = errInterrupted
	}
	defer target.close()
	if err != nil {
		return err
	}
	for _, w := range s.warnings {
		fmt.Fprintf(stderr, "neso: %s has no effect: %s\n", w.source, w.reason)
	}

	run = s.newRun(target)
	text := output.Text{Out: stdout, Run: run, Verbose: s.verbose}
	if s.json {
		text.Out = io.Discard
		for _, note := range run.Notes {
			fmt.Fprintln(stderr, infer.Printable(note))
		}
	}
	live := output.Live{Terminal: stderr}
	s.options.Progress = live.Show
	text.Begin()
	err = s.measure(ctx, target, run, func(r perf.Result) {
		live.Clear()
		run.Results = append(run.Results, r)
		text.Update()
	})
	live.Clear()
	if err != nil {
		if ctx.Err() != nil {
			err = errInterrupted
		}
		run.Stopped = err.Error()
	}

	// The files come first, as a reader that has left the pipe ends the process.
	if len(run.Results) > 0 {
		err = errors.Join(err, files.write())
	}
	if s.json {
		return errors.Join(err, output.WriteDoubts(stderr, run), output.WriteJSON(stdout, run))
	}
	return errors.Join(err, text.End())
}

func (s *perfSettings) newRun(target *perfTarget) *output.Run {
	run := &output.Run{
		Model: s.model, Version: s.version, URL: s.server.String(), Protocol: s.server.protocol,
		Requests: target.description, Notes: slices.Compact(target.notes),
		NesoVersion: version(), Started: time.Now().Truncate(time.Second), Percentile: s.options.Percentile,
	}
	// In Offline, limits decide only what counts as goodput.
	limit := s.levels.Threshold
	if s.scenario == "server" {
		limit, run.NeedsGoodput = s.options.Limits.Latency, true
	}
	run.LatencyLimitMS = float64(limit) / float64(time.Millisecond)
	return run
}

func (s *perfSettings) measure(ctx context.Context, target perf.Target, run *output.Run, each func(perf.Result)) (err error) {
	var scenario perf.Scenario
	switch s.scenario {
	case "offline":
		scenario, err = perf.Offline(ctx, target, int(s.levels.Start), s.options, each)
	case "server":
		scenario, err = perf.Server(ctx, target, s.options, each)
	default:
		_, err = perf.Sweep(ctx, target, s.levels, s.options, each)
	}
	if scenario.Name != "" {
		run.Scenario = &scenario
	}
	return err
}
