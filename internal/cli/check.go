package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"neso/internal/check"
)

// statusUnchecked ends a check in which no model failed, but not all could be checked.
const statusUnchecked = exitStatus(2)

type checkSettings struct {
	settings
	asJSON, install bool
	timeout         time.Duration
}

func (p *program) checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check --model-repository DIR [MODEL...]",
		Short: "Say which models would load, and where they would differ from Triton",
		Long: `Load each model as serve would, without serving it, and say what is wrong with it and
where it would act differently than on Triton. This runs the code of Python models.

The exit status is 0 if all would load, 1 if any would not, and 2 if some could not be checked.`,
		Example:           "  neso check --model-repository models\n  neso check --model-repository models --install --json",
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	var s checkSettings
	groups := []group{{"Flags", []flag{
		{name: "json", own: true, set: boolean(&s.asJSON), help: "print JSON"},
		{name: "install", own: true, set: boolean(&s.install), help: "install the runtimes that serve would"},
		{name: "load-timeout", own: true, arg: "TIME", initial: "10m", set: timeSpan(&s.timeout), help: "give a model up after this; 0 is never"},
	}}}
	for _, g := range s.flags() {
		if g.title != "Models" && g.title != "Runtimes" {
			g.title = ""
		}
		groups = append(groups, g)
	}
	flags := p.addFlags(cmd, groups, nil)
	flags.footer = "Every other flag of serve is taken too, so that its command line can be checked as it is."
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		warnings, err := s.read(flags, p.getenv)
		if err != nil {
			return err
		}
		return s.run(cmd, names, flags.given(p.getenv), warnings)
	}
	return cmd
}

func (s *checkSettings) run(cmd *cobra.Command, names []string, given map[string][]string, warnings []warning) error {
	switch {
	case len(s.Engine.Models.Repositories) == 0:
		return errors.New("no models to check: name their folder with --model-repository DIR")
	case s.install && s.Runtimes.Offline:
		return errors.New("--install fetches runtimes, and --offline forbids that; give only one")
	}
	release, err := s.download(cmd.Context(), names)
	if err != nil {
		return err
	}
	defer release()
	given["model-repository"] = s.Engine.Models.Repositories
	models, general, err := check.Select(s.Engine.Models, names)
	if err != nil {
		return err
	}
	for _, w := range warnings {
		general = append(general, check.Finding{Kind: check.Warning, Message: w.source + " has no effect: " + w.reason})
	}
	out, width := cmd.OutOrStdout(), 0
	for _, model := range models {
		width = max(width, utf8.RuneCountInString(model.Name))
	}
	report, err := check.Run(cmd.Context(), check.Options{
		Command: checkWorker, Flags: given, Install: s.install, Timeout: s.timeout, Parallel: s.Engine.Models.LoadThreads, Progress: os.Stderr,
	}, models, func(m *check.Model) {
		if !s.asJSON {
			m.WriteText(out, width)
		}
	})
	if err != nil {
		return errInterrupted
	}
	report.Findings = slices.Insert(report.Findings, 0, general...)
	return s.conclude(out, report)
}

// conclude ends the output, and turns the report into an exit status.
func (s *checkSettings) conclude(out io.Writer, report *check.Report) error {
	if s.asJSON {
		encoder := indentedJSON(out)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(report); err != nil {
			return fmt.Errorf("cannot write the report: %w", err)
		}
	} else {
		report.WriteSummary(out)
	}
	switch {
	case report.Count(check.Fails) > 0:
		return errReported
	case report.Count(check.Unchecked) > 0:
		return statusUnchecked
	}
	return nil
}
