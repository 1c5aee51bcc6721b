package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"neso/internal/diff"
	"neso/internal/infer"
	"neso/internal/perf/kserve"
)

const diffName = "diff"

// errDiffers is the only failure of neso diff that is no trouble.
var errDiffers = fmt.Errorf("the sides differ: %w", errReported)

// failureStatus is 1, except that neso diff keeps that for a difference, as diff(1) does.
func (p *program) failureStatus(args []string, err error) int {
	if cmd, _, _ := p.Find(args); cmd != nil && cmd.Name() == diffName && !errors.Is(err, errDiffers) {
		return 2
	}
	return 1
}

func (p *program) diffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   diffName + " A [B]",
		Short: "Compare two servers' answers, or two versions of a model",
		Long: `Send the same requests to the servers at A and B, or to two versions of a model at A, and compare
outputs, errors, metadata and latency. The exit status is 0 if all agree, 1 if something differs,
and 2 if something could not be compared.`,
		Example: `  neso diff triton:8000 localhost:8000
  neso diff triton:8000 localhost:8000 -m ranker --requests recorded.jsonl --save differing.jsonl
  neso diff localhost:8000 -m ranker --a-version 1 --b-version 2`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 || len(args) > 2 {
				return errors.New("expected two servers' addresses, or one with --a-version and --b-version; see 'neso diff --help'")
			}
			return nil
		},
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	s := &diffSettings{}
	s.flags = p.addFlags(cmd, s.flagGroups(), nil)
	s.flags.footer = "NESO_A_API_KEY and NESO_B_API_KEY stand for their flags. No other variable is read."
	cmd.RunE = func(cmd *cobra.Command, addresses []string) error {
		err := s.read(addresses)
		if err == nil {
			err = s.run(cmd.Context(), cmd.OutOrStdout())
		}
		if err != nil && !errors.Is(err, errReported) {
			return printableError(err)
		}
		return err
	}
	return cmd
}

// A diffReport is what --json prints.
type diffReport struct {
	Format int            `json:"format"`
	A      diffReportSide `json:"a"`
	B      diffReportSide `json:"b"`
	Models []diff.Result  `json:"models"`
	// Stopped says why the run is not whole.
	Stopped string `json:"stopped,omitempty"`
}

type diffReportSide struct {
	URL     string `json:"url"`
	Server  string `json:"server"`
	Model   string `json:"model,omitempty"`
	Version string `json:"version,omitempty"`
}

func (s diffReportSide) String() string {
	text := s.URL + ", " + s.Server
	if s.Model != "" {
		text += ", model " + s.Model
	}
	if s.Version != "" {
		text += ", version " + s.Version
	}
	return infer.Printable(text)
}

// run compares, and reports whatever it has when it ends, however it ends.
func (s *diffSettings) run(ctx context.Context, stdout io.Writer) error {
	var replays []diff.Replay
	var files reportFiles
	defer files.close()
	save := func(w io.Writer) error { return diff.WriteRecording(w, replays) }
	if err := files.open("--save", s.savePath, slices.Concat(s.recordings, s.options.Inputs.Data), save); err != nil {
		return err
	}
	sides, hangUp, err := s.dial()
	defer hangUp()
	if err != nil {
		return err
	}
	servers, err := sides.Identify(ctx)
	if err != nil {
		return err
	}

	report := diffReport{Format: 1, A: s.sides[0].report(servers[0]), B: s.sides[1].report(servers[1]), Models: []diff.Result{}}
	text := stdout
	if s.json {
		text = io.Discard
	}
	fmt.Fprintf(text, "A: %v\nB: %v\n\n", report.A, report.B)
	err = diff.Run(ctx, sides, s.options, func(r diff.Result) {
		if s.savePath != "" {
			replays = append(replays, r.Replays...)
		}
		r.Replays = nil // they may be large
		report.Models = append(report.Models, r)
		fmt.Fprint(text, r.Text())
	})
	if ctx.Err() != nil {
		err = errInterrupted
	}
	if err != nil {
		report.Stopped = err.Error()
	}
	if len(report.Models) > 0 {
		fmt.Fprintf(text, "\n%s\n", diff.Summary(report.Models))
	}
	if len(replays) > 0 {
		if failed := files.write(); failed != nil {
			err = errors.Join(err, fmt.Errorf("--save: %w", failed))
		} else {
			fmt.Fprintf(text, "To send the requests that did not agree again: --requests %s\n", infer.Quote(s.savePath))
		}
	}
	if s.json {
		err = errors.Join(err, indentedJSON(stdout).Encode(report))
	}
	if err != nil {
		return err
	}
	return diffOutcome(report.Models)
}

// dial connects to both sides. hangUp must follow, even after an error.
func (s *diffSettings) dial() (sides diff.Sides, hangUp func(), _ error) {
	var closers []func() error
	hangUp = func() {
		for _, closer := range closers {
			_ = closer() // the process is about to end
		}
	}
	for i, side := range s.sides {
		options := side.clientOptions()
		options.Timeout = s.timeout
		client, err := kserve.Dial(options)
		if err != nil {
			return sides, hangUp, err
		}
		closers = append(closers, client.Close)
		sides[i] = diff.Side{Server: client, Model: side.model, Version: side.version}
	}
	return sides, hangUp, nil
}

func diffOutcome(results []diff.Result) (err error) {
	for _, r := range results {
		if r.Verdict == diff.Inconclusive {
			return errReported
		}
		if r.Verdict != diff.Same {
			err = errDiffers
		}
	}
	return err
}
