package cli

import (
	"encoding/json"
	"errors"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"neso/internal/infer"
)

func jsonFlag(cmd *cobra.Command) *bool { return cmd.Flags().Bool("json", false, "print JSON") }

func printableLines(text string) []string {
	lines := strings.Split(strings.TrimRight(text, "\r\n"), "\n")
	for i, line := range lines {
		lines[i] = infer.Printable(strings.TrimSuffix(line, "\r"))
	}
	return lines
}

// printable escapes what a terminal would act on, as text may come from a server or a model. It keeps the lines.
func printable(text string) string { return strings.Join(printableLines(text), "\n") }

func printableError(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(printable(err.Error()))
}

func indentedJSON(out io.Writer) *json.Encoder {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder
}
