package cli

import "github.com/spf13/cobra"

func (p *program) modelCommand() *cobra.Command {
	return &cobra.Command{Use: "model", Short: "Control the models of a running server"}
}
