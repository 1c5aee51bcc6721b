package cli

import (
	"github.com/spf13/cobra"

	"neso/internal/llm/chat"
)

// templateWorkerCommand is how the server starts the process that runs chat templates.
func templateWorkerCommand() *cobra.Command {
	return &cobra.Command{
		Use: chat.WorkerCommand, Hidden: true, Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return chat.Work() },
	}
}
