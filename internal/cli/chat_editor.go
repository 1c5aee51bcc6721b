package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	"golang.org/x/term"
)

const (
	chatPrompt = ">>> "

	keyInterrupt = '\x03'
	keyEscape    = '\x1b'
	// keysToClear go to the end of the line, and erase to its start.
	keysToClear = "\x05\x15"
	// What follows an escape on either side of pasted text.
	pasteStart, pasteEnd = "[200~", "[201~"

	// The editor knows one line, so these stand in it for a new line and a tab.
	shownNewline, shownTab = "␤", "␉"
)

// A lineEditor reads messages from the terminal, which is raw only meanwhile.
type lineEditor struct {
	terminal *term.Terminal
}

func newLineEditor() lineEditor {
	keys := &keyboard{in: bufio.NewReader(os.Stdin)}
	// The standard output may be a file of the answers.
	terminal := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{keys, os.Stderr}, chatPrompt)
	keys.onInterrupt = func() { fmt.Fprintln(terminal, "Ctrl-D or /exit leaves.") }
	return lineEditor{terminal}
}

// read returns io.EOF for Ctrl-D.
func (e lineEditor) read(ctx context.Context) (string, error) {
	stdin := int(os.Stdin.Fd())
	cooked, err := term.MakeRaw(stdin)
	if err != nil {
		return "", err
	}
	defer func() { _ = term.Restore(stdin, cooked) }()
	if width, height, err := term.GetSize(stdin); err == nil && width > 0 {
		_ = e.terminal.SetSize(width, height) // it writes nothing between lines
	}
	e.terminal.SetBracketedPasteMode(true)
	defer e.terminal.SetBracketedPasteMode(false)

	line, err := unlessDone(ctx, e.terminal.ReadLine)
	if err != nil && !errors.Is(err, term.ErrPasteIndicator) {
		fmt.Fprint(os.Stderr, "\r\n")
		return "", err
	}
	return strings.NewReplacer(shownNewline, "\n", shownTab, "\t").Replace(line), nil
}

// A keyboard translates the keys that term.Terminal would take badly: it leaves at
// Ctrl-C, and would send each line of a paste as a message.
type keyboard struct {
	in          *bufio.Reader
	onInterrupt func()
	pasting     bool
	previous    rune
	pending     string
}

func (k *keyboard) Read(p []byte) (int, error) {
	for k.pending == "" {
		key, _, err := k.in.ReadRune()
		if err != nil {
			return 0, err
		}
		k.pending, k.previous = k.translate(key), key
	}
	n := copy(p, k.pending)
	k.pending = k.pending[n:]
	return n, nil
}

func (k *keyboard) translate(key rune) string {
	switch {
	case key == keyEscape && k.pasting && k.takes(pasteEnd):
		k.pasting = false
		return string(keyEscape) + pasteEnd
	case key == keyEscape && !k.pasting && k.takes(pasteStart):
		k.pasting = true
		return string(keyEscape) + pasteStart
	case key == keyEscape && !k.pasting && k.takes("\r"):
		return shownNewline
	case key == keyEscape && !k.pasting && k.in.Buffered() == 0:
		return "" // alone, it would swallow the keys that follow
	case key == unicode.ReplacementChar, key == '\n' && k.previous == '\r':
		return ""
	case key == keyInterrupt && !k.pasting:
		k.onInterrupt()
		return keysToClear
	case !k.pasting || !unicode.IsControl(key):
		return string(key)
	case key == '\r' || key == '\n':
		return shownNewline
	case key == '\t':
		return shownTab
	default:
		return ""
	}
}

// takes consumes the rest of a key's sequence if it comes next. It waits only within a
// paste, whose end is sure to come, and may be split between reads.
func (k *keyboard) takes(rest string) bool {
	if !k.pasting && k.in.Buffered() < len(rest) {
		return false
	}
	if next, _ := k.in.Peek(len(rest)); string(next) != rest {
		return false
	}
	_, _ = k.in.Discard(len(rest)) // they are in the buffer
	return true
}
