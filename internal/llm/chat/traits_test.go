package chat

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"neso/internal/llm"
)

func TestReadTraits(t *testing.T) {
	type files map[string]string
	for name, c := range map[string]struct {
		files files
		want  *llm.Traits
		err   string
	}{
		"none": {},
		"config": {
			files: files{"tokenizer_config.json": "\uFEFF" + `{"chat_template": "t", "bos_token": null, "eos_token": {"content": "</s>"}}`},
			want:  &llm.Traits{ChatTemplate: "t", EOS: "</s>"},
		},
		"named": {
			files: files{"tokenizer_config.json": `{"chat_template": [{"name": "tool_use", "template": "u"}, {"name": "default", "template": "t"}]}`},
			want:  &llm.Traits{ChatTemplate: "t", ToolTemplate: "u"},
		},
		"files win, and the version's first": {
			files: files{
				"1/chat_template.jinja": "\xff\xfev\x00\xe9\x00", "chat_template.jinja": "m", "1/additional_chat_templates/tool_use.jinja": "u",
				"tokenizer_config.json": `{"chat_template": "t", "bos_token": "<s>", "eos_token": null}`, "special_tokens_map.json": `{"bos_token": "b", "eos_token": "e"}`,
			},
			want: &llm.Traits{ChatTemplate: "vé", ToolTemplate: "u", BOS: "<s>", EOS: "e"},
		},
		"cut short":  {files: files{"tokenizer_config.json": `{"chat`}, err: "tokenizer_config.json: unexpected end"},
		"wrong type": {files: files{"tokenizer_config.json": `{"chat_template": 1}`}, err: "chat_template must be"},
		"Latin-1":    {files: files{"chat_template.jinja": "caf\xe9"}, err: "chat_template.jinja: it is not UTF-8"},
		"a folder":   {files: files{"chat_template.jinja/x": ""}, err: "regular file"},
	} {
		dir := t.TempDir()
		for path, text := range c.files {
			path = filepath.Join(dir, path)
			if os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, []byte(text), 0o600) != nil {
				t.Fatalf("cannot write %s", path)
			}
		}
		got, err := ReadTraits(filepath.Join(dir, "1"), dir)
		if !cmp.Equal(got, c.want) || (err == nil) != (c.err == "") || err != nil && !strings.Contains(err.Error(), c.err) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}
