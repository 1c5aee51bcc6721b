package chat

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

// However a model's text is cut, it gives the same calls, each to an offered tool with an
// object for arguments. With no call, all of it is content.
func FuzzToolCalls(f *testing.F) {
	for i, c := range outputs {
		f.Add(c.text, uint8(i))
	}
	tools := mustOffer(f)
	f.Fuzz(func(t *testing.T, text string, size uint8) {
		var pieces []string
		for piece := range slices.Chunk([]byte(text), 1+int(size%16)) {
			pieces = append(pieces, string(piece))
		}
		for _, syntax := range []*callSyntax{hermesSyntax, mistralSyntax, llamaSyntax, plainSyntax} {
			prompt := &Prompt{calls: syntax, tools: tools}
			content, calls := parseAll(prompt, text)
			if cutContent, cutCalls := parseAll(prompt, pieces...); cutContent != content || !slices.Equal(cutCalls, calls) {
				t.Fatalf("%+v: in pieces %q and %q, whole %q and %q", syntax, cutContent, cutCalls, content, calls)
			}
			if calls == nil && content != text {
				t.Fatalf("%+v: no call, but the content is %q", syntax, content)
			}
			for _, call := range calls {
				name, arguments, _ := strings.Cut(call, "{")
				if prompt.tool(strings.TrimSpace(name)) == nil || !json.Valid([]byte("{"+arguments)) {
					t.Fatalf("%+v: it made the call %q", syntax, call)
				}
			}
		}
	})
}

// A tokenizer's files are refused by name, or give text that can go in a prompt.
func FuzzTraits(f *testing.F) {
	f.Add(`{"chat_template": [{"name": "default", "template": "a"}], "bos_token": {"content": "<s>"}, "eos_token": "\ud800"}`, false)
	f.Add("\xff\xfe{\x00}\x00", false)
	f.Add("\xfe\xff\x00a\xd8\x00\x00", true)
	f.Fuzz(func(t *testing.T, text string, isTemplate bool) {
		dir, name := t.TempDir(), "tokenizer_config.json"
		if isTemplate {
			name = "chat_template.jinja"
		}
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		traits, err := ReadTraits(dir)
		if err != nil && !strings.Contains(err.Error(), name) || err == nil && !utf8.ValidString(traits.ChatTemplate+traits.ToolTemplate+traits.BOS+traits.EOS) {
			t.Errorf("got %+v, %v", traits, err)
		}
	})
}
