package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// A samplingSetting is a flag, a name for /set and a field of the request. The
// server checks its range, and has its default.
type samplingSetting struct {
	name, help string
	whole      bool
}

const maxTokensSetting = "max-tokens"

var samplingSettings = []samplingSetting{
	{name: "temperature", help: "sample at temperature `X`; 0 always takes the likeliest token"},
	{name: "top-p", help: "sample from the likeliest tokens that add up to probability `X`"},
	{name: "top-k", help: "sample from the `N` likeliest tokens", whole: true},
	{name: "min-p", help: "leave out tokens less than `X` times as likely as the likeliest"},
	{name: "presence-penalty", help: "lower the logit of each token that the answer has used by `X`"},
	{name: "frequency-penalty", help: "lower a token's logit by `X` for each time that the answer has used it"},
	{name: "repetition-penalty", help: "divide the logits of the conversation's tokens by `X`"},
	{name: "seed", help: "seed the sampling with `N`", whole: true},
	{name: maxTokensSetting, help: "end an answer after `N` tokens", whole: true},
}

func (s samplingSetting) parse(text string) (any, error) {
	if s.whole {
		number, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return nil, errors.New("expected a whole number")
		}
		return number, nil
	}
	number, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
		return nil, errors.New("expected a number")
	}
	return number, nil
}

func chatCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "chat MODEL",
		Short: "Talk to a language model of a running server",
		Long: `Talk to a language model of a running server. Ctrl-C stops an answer, Ctrl-D leaves, and
/help lists the commands. Input that is not a terminal is sent as one message.`,
		Example: "  neso chat chat\n  echo 'Why is the sky blue?' | neso chat chat --temperature 0",
	}
	c := &conversation{sampling: map[string]any{}}
	addURLFlag(cmd)
	cmd.Flags().StringVar(&c.system, "system", "", "begin with this system prompt, a `TEXT`")
	for _, setting := range samplingSettings {
		cmd.Flags().Func(setting.name, setting.help, func(text string) (err error) {
			c.sampling[setting.name], err = setting.parse(text)
			return err
		})
	}
	return drivesServer(cmd, func(r *remote, args []string) error {
		c.server, c.model, c.out, c.notes = r, args[0], cmd.OutOrStdout(), cmd.ErrOrStderr()
		if err := r.checkChats(c.model); err != nil {
			return err
		}
		if term.IsTerminal(int(os.Stdin.Fd())) {
			return c.interact(r.ctx)
		}
		return c.answerInput(r.ctx, os.Stdin)
	})
}

// answerInput sends all of in as one message.
func (c *conversation) answerInput(ctx context.Context, in io.Reader) error {
	// More than a server takes by default.
	const limit = 64 << 20
	text, err := unlessDone(ctx, func() ([]byte, error) { return io.ReadAll(io.LimitReader(in, limit+1)) })
	switch message := strings.TrimRight(string(text), "\r\n"); {
	case err != nil:
		return err
	case len(text) > limit:
		return fmt.Errorf("the input is longer than %d MiB, which no model's context holds", limit>>20)
	case strings.TrimSpace(message) == "":
		return errors.New("the input is empty; pipe a message in, or run this on a terminal")
	default:
		return c.ask(ctx, message)
	}
}
