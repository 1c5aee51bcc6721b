package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"neso/internal/tune"
	"neso/internal/tune/result"
)

func (p *program) tuneCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "tune --model-repository DIR -m MODEL --output DIR",
		Short: "Find the best config for a model on this machine",
		Long: `Search a model's batching, instances, threads and format, by measuring real servers on a
copy of it. The winner is checked against the original's answers, and measured again
beside it. The same command resumes a run that was interrupted.`,
		Example: "  neso tune --model-repository models -m ranker --latency-budget=50ms --output=tuned\n  cp -ru tuned/models/. models/",
		Args:    onlyFlags, ValidArgsFunction: cobra.NoFileCompletions,
	}
	var s tuneSettings
	flags := p.addFlags(cmd, s.flags(), nil)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		warnings, err := flags.apply(os.Getenv)
		if err != nil {
			return err
		}
		if err := s.resolve(); err != nil {
			return err
		}
		if os.Getenv(variable("model-config-name")) != "" {
			warnings = append(warnings, warning{variable("model-config-name"), "only config.pbtxt is tuned"})
		}
		s.Say = func(line string) { sayLines(cmd.ErrOrStderr(), line) }
		for _, w := range warnings {
			s.Say(fmt.Sprintf("warning: %s has no effect: %s", w.source, w.reason))
		}
		if s.Launcher.Binary, err = os.Executable(); err != nil {
			return err
		}
		s.Version, s.Launcher.Env, s.server.Runtimes.Progress = version(), withoutServeVariables(os.Environ()), cmd.ErrOrStderr()
		run, err := tune.Run(cmd.Context(), s.Options)
		return s.conclude(cmd.OutOrStdout(), run, err)
	}
	return cmd
}

// withoutServeVariables keeps what the user has set for their own server from a trial's.
func withoutServeVariables(environment []string) []string {
	var names []string
	for _, g := range new(settings).flags() {
		for _, f := range g.flags {
			names = append(names, variable(f.name), variable(f.alias))
		}
	}
	return slices.DeleteFunc(environment, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(names, name)
	})
}

// conclude prints what there is of a run, and returns the reason for a failing exit.
func (s *tuneSettings) conclude(out io.Writer, run *result.Run, failure error) error {
	report := filepath.Join(s.Output, tune.ReportFile)
	switch {
	case run == nil:
	case s.asJSON:
		failure = errors.Join(failure, json.NewEncoder(out).Encode(run))
	case failure == nil:
		s.summarize(out, run)
	}
	switch {
	case run != nil && errors.Is(failure, tune.ErrInterrupted):
		failure = fmt.Errorf("interrupted after %s, which are in %s; the same command resumes the run", result.Counted(len(run.Trials), "trial"), report)
	case failure == nil && run.Winner == nil && run.Original.Measurement == nil:
		failure = errors.New("no config came through the final measurement; " + report + " has the errors")
	case failure == nil && run.Outcome == result.Impossible:
		failure = errors.New("the budget cannot be met by any config that was tried; " + report + " has the nearest")
	}
	return printableError(failure)
}

func (s *tuneSettings) summarize(out io.Writer, run *result.Run) {
	lines := []string{"", run.Summary, "", "original  " + tune.Describe(run.Goal, run.Original)}
	switch {
	case run.Rejected != nil:
		lines = append(lines, "rejected  "+tune.Describe(run.Goal, run.Rejected))
	case run.Winner != nil && run.Outcome == result.Impossible:
		lines = append(lines, "nearest   "+tune.Describe(run.Goal, run.Winner))
	case run.Winner != nil:
		lines = append(lines, "winner    "+tune.Describe(run.Goal, run.Winner))
	}
	for _, change := range run.Changes {
		lines = append(lines, "", change.Diff)
	}
	lines = append(lines, "")
	for _, note := range run.Notes {
		lines = append(lines, "Note: "+note)
	}
	lines = append(lines, fmt.Sprintf("%s in %.0f s. Report: %s", result.Counted(len(run.Trials), "trial"), run.Seconds, filepath.Join(s.Output, tune.ReportFile)))
	if run.Winner != nil {
		lines = append(lines, fmt.Sprintf("To use it, copy what is in %s over %s.", filepath.Join(s.Output, tune.ModelsDir), s.Repository))
	}
	for _, line := range lines {
		sayLines(out, line)
	}
}

func sayLines(out io.Writer, text string) {
	fmt.Fprintln(out, printable(text))
}
