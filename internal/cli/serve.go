package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"neso/internal/infer"
	"neso/internal/memory"
	"neso/internal/observe"
	"neso/internal/server"
)

func (p *program) serveCommand(name string, defaults map[string]string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   name + " --model-repository DIR",
		Short: "Serve the models in a repository",
		Long: `Serve the models in a Triton model repository over HTTP and gRPC.

Triton's flags work in Triton's spellings. One that is not listed here is accepted with
a warning that says why it has no effect.`,
	}
	p.runsServer(cmd, defaults, func(ctx context.Context, opts server.Options) error {
		if len(opts.Engine.Models.Repositories) == 0 && !opts.Platforms.MultiModel {
			return errors.New("no models to serve: name their folder with --model-repository DIR, or try 'neso demo'")
		}
		opts.Serving = readyNotifier(opts.Log)
		return server.Run(ctx, opts)
	})
	cmd.PreRunE = func(*cobra.Command, []string) error {
		return environment{flags: p.flags[cmd], getenv: p.getenv, root: "/", asTriton: name == tritonName}.adopt()
	}
	return cmd
}

// runsServer gives cmd the server's flags, and has it call run with what they ask for.
func (p *program) runsServer(cmd *cobra.Command, defaults map[string]string, run func(context.Context, server.Options) error) {
	var s settings
	flags := p.addFlags(cmd, s.flags(), defaults)
	cmd.Args, cmd.ValidArgsFunction = onlyFlags, cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		warnings, err := s.read(flags, p.getenv)
		if err != nil {
			return err
		}
		if err := s.openLog(); err != nil {
			return err
		}
		p.hideSecrets(&s)
		for _, w := range warnings {
			s.Log.Warn("setting has no effect", "setting", w.source, "reason", w.reason)
		}
		memory.KeepHeadroom()
		return s.logFatal(run(cmd.Context(), s.Options))
	}
}

func onlyFlags(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	return fmt.Errorf("unexpected argument %s: a folder goes after --model-repository, and a boolean is true or false; see '%s --help'",
		infer.Quote(args[0]), cmd.CommandPath())
}

// openLog directs everything that the server has to say. A file stays open until
// the process exits.
func (s *settings) openLog() error {
	var out io.Writer = os.Stderr
	if s.logFile != "" {
		file, err := os.OpenFile(s.logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
		if err != nil {
			return fmt.Errorf("--log-file: %w", err)
		}
		out = file
	}
	s.Logging = observe.NewLogControl(out, s.logFile, s.log)
	s.Log = s.Logging.Logger
	slog.SetDefault(s.Log) // for libraries that use the standard logger

	s.Runtimes.Progress = slog.NewLogLogger(s.Log.Handler(), slog.LevelInfo).Writer()
	if s.log.Info && s.log.Format != observe.LogJSON {
		s.Table = out
		if term.IsTerminal(int(os.Stderr.Fd())) {
			s.Runtimes.Progress = os.Stderr
		}
	}
	return nil
}

// logFatal sees that the reason for an exit reaches both the log and standard
// error, once each and in the form that each has.
func (s *settings) logFatal(err error) error {
	jsonOnStderr := s.logFile == "" && s.log.Format == observe.LogJSON
	switch {
	case err == nil:
		return nil
	case jsonOnStderr:
		observe.NewLogger(os.Stderr, observe.LogOptions{Format: observe.LogJSON, Error: true}).Error("exiting", "error", err)
		return errReported
	case s.logFile != "":
		s.Log.Error("exiting", "error", err)
	}
	return err
}
