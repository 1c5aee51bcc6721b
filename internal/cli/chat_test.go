package cli

import (
	"bufio"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/iotest"
	"unicode"

	"github.com/spf13/cobra"
	"pgregory.net/rapid"
)

func TestPagesNameTheFlagsOfPullAndChat(t *testing.T) {
	for _, cmd := range []*cobra.Command{pullCommand(), chatCommand()} {
		page, err := os.ReadFile("../../docs/" + cmd.Name() + ".md")
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range regexp.MustCompile(`--[a-z-]+`).FindAllString(cmd.LocalFlags().FlagUsages(), -1) {
			if !strings.Contains(string(page), "`"+name) {
				t.Errorf("docs/%s.md lacks %s", cmd.Name(), name)
			}
		}
	}
}

func TestHarmlessLeavesNoControlCharacter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := harmless(string(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes")) + rapid.String().Draw(t, "text"))
		if text != strings.ToValidUTF8(text, "") || strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }) {
			t.Fatalf("got %q", text)
		}
	})
}

func TestPasteEndsThoughItsMarkIsSplit(t *testing.T) {
	in := io.MultiReader(strings.NewReader("\x1b[200~"), iotest.OneByteReader(strings.NewReader("é\r\nb\x03\x1b[201~\r")))
	got, _ := io.ReadAll(&keyboard{in: bufio.NewReader(in)})
	if want := "\x1b[200~é␤b\x1b[201~\r"; string(got) != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
