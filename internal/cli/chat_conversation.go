package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

type chatMessage struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// A conversation is the state of neso chat. The server keeps none.
type conversation struct {
	server        *remote
	model, system string
	// sampling is by the names of samplingSettings.
	sampling map[string]any
	// history is whole exchanges, each a user's message and its answer: some chat
	// templates refuse roles that do not alternate.
	history [][2]chatMessage
	// out gets the model's text and nothing else.
	out, notes io.Writer
}

// ask shows the answer to a message as it comes. If none comes, the history stays as it was.
func (c *conversation) ask(ctx context.Context, text string) error {
	question := chatMessage{"user", text}
	var answer strings.Builder
	show := func(piece string) error {
		answer.WriteString(piece)
		_, err := io.WriteString(c.out, harmless(piece))
		return err
	}
	kept := c.history
	finish, err := c.server.streamChat(ctx, c.request(kept, question), show)
	for isOverlong(err) && answer.Len() == 0 && len(kept) > 0 {
		// Forgetting half leaves room for many turns, whose prefix the server has cached.
		kept = kept[(len(kept)+1)/2:]
		finish, err = c.server.streamChat(ctx, c.request(kept, question), show)
	}
	if answer.Len() == 0 && err != nil {
		return err
	}
	if !strings.HasSuffix(answer.String(), "\n") {
		fmt.Fprintln(c.out)
	}
	if len(kept) < len(c.history) {
		c.note("The context was full, so the model has forgotten the oldest %d of %d exchanges.", len(c.history)-len(kept), len(c.history))
	}
	c.history = append(slices.Clone(kept), [2]chatMessage{question, {"assistant", answer.String()}})
	if limit, limited := c.sampling[maxTokensSetting]; finish == "length" && limited {
		c.note("The answer was cut short by %s, which is %d, or by the end of the context.", maxTokensSetting, limit)
	} else if finish == "length" {
		c.note("The answer was cut short, as the model's context is full.")
	}
	return err
}

func (c *conversation) request(history [][2]chatMessage, question chatMessage) map[string]any {
	var messages []chatMessage
	if c.system != "" {
		messages = append(messages, chatMessage{"system", c.system})
	}
	for _, exchange := range history {
		messages = append(messages, exchange[:]...)
	}
	request := map[string]any{"model": c.model, "stream": true, "messages": append(messages, question)}
	for name, value := range c.sampling {
		request[strings.ReplaceAll(name, "-", "_")] = value
	}
	return request
}

func isOverlong(err error) bool {
	failure, ok := errors.AsType[*chatError](err)
	return ok && (failure.Code == "context_length_exceeded" || strings.Contains(failure.Message, "context length"))
}

func (c *conversation) note(format string, args ...any) {
	fmt.Fprintln(c.notes, harmless(fmt.Sprintf(format, args...)))
}

// harmless escapes what a terminal would act on, but for new lines and tabs. It applies
// to a pipe too, which often ends at a terminal. Unlike infer.Printable it keeps the
// joiners and spaces that scripts and emoji need.
func harmless(text string) string {
	var out strings.Builder
	for _, r := range text {
		reorders := r >= '\u202a' && r <= '\u202e' || r >= '\u2066' && r <= '\u2069'
		switch {
		case r == '\r':
		case reorders, unicode.IsControl(r) && r != '\n' && r != '\t':
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		default:
			out.WriteRune(r)
		}
	}
	return out.String()
}
