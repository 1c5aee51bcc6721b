package cli

import (
	"github.com/spf13/cobra"

	"neso/internal/backend/builtin"
	"neso/internal/check"
	"neso/internal/llm/chat"
	"neso/internal/server"
)

// childCommands are hidden. With them Neso starts its own binary as a child, under the name neso.
func childCommands() []*cobra.Command {
	commands := []*cobra.Command{
		childCommand("model-worker", server.RunModelWorker),
		childCommand("library-worker", server.RunLibraryWorker),
		childCommand(chat.WorkerCommand, chat.Work),
		childCommand(checkWorker[1], func() error { return check.Work(optionsFrom) }),
		runtimeProbeCommand(),
	}
	for _, definition := range builtin.Backends {
		for name, run := range definition.Commands {
			commands = append(commands, childCommand(name, run))
		}
	}
	return commands
}

func childCommand(name string, run func() error) *cobra.Command {
	return &cobra.Command{
		Use: name, Hidden: true, Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return run() },
	}
}
