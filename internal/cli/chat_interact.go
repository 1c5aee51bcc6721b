package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"

	"neso/internal/lazy"
)

const chatHelp = `/clear            Forget the conversation
/retry            Answer the last message again
/system [TEXT]    Set the system prompt, or remove it
/set [NAME [X]]   Show the sampling settings, return one to its default, or change it
/exit             Leave, as Ctrl-D does
Ctrl-C stops an answer. Alt-Enter begins a new line. A space before a / sends it as text.`

// slashCommand does not match a path or a comment, with which a message may begin.
var slashCommand = lazy.Regexp(`(?s)^/([a-z]+|\?)(?:\s+(.*))?$`)

// interact takes turns with the user until they leave.
func (c *conversation) interact(ctx context.Context) error {
	// From here SIGINT ends an answer, and only SIGTERM ends ctx.
	signal.Reset(os.Interrupt)
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)

	editor := newLineEditor()
	c.note("Talking to %s. /help lists the commands, and Ctrl-D leaves.", c.model)
	for {
		line, err := editor.read(ctx)
		if err == nil {
			turn, end := untilInterrupt(ctx, interrupts)
			err = c.takeTurn(turn, line)
			end()
		} else if !errors.Is(err, io.EOF) {
			return err
		}
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case ctx.Err() != nil:
			return errInterrupted
		case errors.Is(err, errInterrupted):
			c.note("Stopped.")
		case isOverlong(err):
			c.note("The message is too long even by itself: %v", err)
		case err != nil:
			c.note("Error: %v", err)
		}
	}
}

// untilInterrupt ignores a signal that came before it was called.
func untilInterrupt(ctx context.Context, interrupts <-chan os.Signal) (context.Context, context.CancelFunc) {
	select {
	case <-interrupts:
	default:
	}
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		select {
		case <-interrupts:
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

// takeTurn returns io.EOF if the user wants to leave.
func (c *conversation) takeTurn(ctx context.Context, line string) error {
	command := slashCommand().FindStringSubmatch(line)
	if command == nil {
		if strings.TrimSpace(line) == "" {
			return nil
		}
		return c.ask(ctx, line)
	}
	name, rest := command[1], strings.TrimSpace(command[2])
	if rest != "" && (name == "clear" || name == "retry") {
		return fmt.Errorf("/%s takes nothing after it", name)
	}
	switch name {
	case "help", "?":
		c.note(chatHelp)
	case "exit", "quit", "bye":
		return io.EOF
	case "clear":
		c.history = nil
		c.note("The conversation is forgotten.")
	case "system":
		if c.system = rest; rest == "" {
			c.note("The system prompt is removed.")
		} else {
			c.note("The system prompt is set.")
		}
	case "retry":
		return c.retry(ctx)
	case "set":
		return c.set(strings.Fields(rest))
	default:
		return fmt.Errorf("there is no command /%s; /help lists them", name)
	}
	return nil
}

func (c *conversation) retry(ctx context.Context) error {
	if len(c.history) == 0 {
		return errors.New("there is no answer to try again")
	}
	before, last := c.history, len(c.history)-1
	c.history = before[:last]
	err := c.ask(ctx, before[last][0].Content)
	if err != nil {
		c.history = before
	}
	return err
}

func (c *conversation) set(words []string) error {
	shown := samplingSettings
	if len(words) > 0 {
		name := strings.ReplaceAll(words[0], "_", "-")
		at := slices.IndexFunc(samplingSettings, func(s samplingSetting) bool { return s.name == name })
		switch {
		case at < 0 || len(words) > 2:
			return errors.New("expected /set NAME VALUE; /set lists the names")
		case len(words) == 1:
			delete(c.sampling, name)
		default:
			value, err := samplingSettings[at].parse(words[1])
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			c.sampling[name] = value
		}
		shown = shown[at : at+1]
	}
	for _, setting := range shown {
		c.note("%-18s  %v", setting.name, cmp.Or[any](c.sampling[setting.name], "the server's default"))
	}
	return nil
}
