// Package cli turns a command line and the environment into calls on the other packages.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"neso/internal/server"
)

// tritonName is the program name under which Neso stands in for Triton's binary.
const tritonName = "tritonserver"

// errReported is an error that the user has already been shown.
var errReported = errors.New("reported")

// An exitStatus is errReported with a status other than 1.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprint("exit status ", int(s)) }

// Main runs a command line, program name included, and returns the exit status.
func Main(args []string) int {
	root := newRoot(filepath.Base(args[0]), args[1:]...)
	root.takeSecrets()
	words, err := normalize(root, args[1:])
	if err == nil {
		root.SetArgs(words)
		err = root.ExecuteContext(untilSignal())
	}
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if !errors.Is(err, errReported) {
		fmt.Fprintf(os.Stderr, "%s: %v\n", root.Name(), err)
	}
	return root.failureStatus(args[1:], err)
}

// untilSignal ends at the first SIGINT or SIGTERM. The second ends the process.
func untilSignal() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		<-signals
		cancel()
		second, _ := (<-signals).(syscall.Signal)
		os.Exit(128 + int(second))
	}()
	return ctx
}

// A program is the commands that one program name offers.
type program struct {
	*cobra.Command
	flags   map[*cobra.Command]*flagSet
	secrets map[string]string // by variable
}

// newRoot returns a program that has at least the command that args begin with.
func newRoot(name string, args ...string) *program {
	p := &program{flags: map[*cobra.Command]*flagSet{}}
	switch name {
	case tritonName:
		p.Command = p.serveCommand(tritonName, tritonDefaults)
	case sageMakerName:
		p.Command = p.serveCommand(sageMakerName, map[string]string{"platform": string(server.SageMaker)})
	default:
		p.Command = &cobra.Command{
			Use:     "neso",
			Short:   "Neso serves trained models from a Triton model repository",
			Example: "  neso demo\n  neso serve --model-repository models",
			Version: version(),
		}
		p.addCommands(args)
	}
	p.SilenceErrors, p.SilenceUsage = true, true
	p.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	return p
}

// addCommands stops at the one that args begin with. Building the flags of all would slow
// every start, so the children and the server come first.
func (p *program) addCommands(args []string) {
	commands := childCommands()
	serveCommand := func() *cobra.Command { return p.serveCommand("serve", nil) }
	isNamed := func(cmd *cobra.Command) bool { return len(args) > 0 && cmd.Name() == args[0] }
	for _, build := range []func() *cobra.Command{
		versionCommand, serveCommand, p.snapshotCommand, p.runtimeCommand,
		p.demoCommand, p.checkCommand, pullCommand, chatCommand, p.inferCommand, p.modelCommand,
		p.tuneCommand, p.perfCommand, p.diffCommand,
	} {
		if slices.ContainsFunc(commands, isNamed) {
			break
		}
		commands = append(commands, build())
	}
	p.AddCommand(commands...)
}
