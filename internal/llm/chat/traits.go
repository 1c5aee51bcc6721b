package chat

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"unicode/utf16"
	"unicode/utf8"

	"neso/internal/llm"
)

// maxTokenizerFile has room for the added tokens that some configs list by the thousand.
const maxTokenizerFile = 32 << 20

// ChatML is the template of a model that is not llama.cpp's and brings none.
const ChatML = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}" +
	"{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"

// ReadTraits reads the template and special tokens that transformers saves with a
// tokenizer. Each file is taken from the first of dirs that has it. It returns nil if
// there is no such file.
func ReadTraits(dirs ...string) (*llm.Traits, error) {
	var config struct {
		Templates templates `json:"chat_template"`
		BOS       token     `json:"bos_token"`
		EOS       token     `json:"eos_token"`
	}
	found := false
	for _, name := range []string{"special_tokens_map.json", "tokenizer_config.json"} { // the later wins
		text, path, err := readFirst(dirs, name)
		if err != nil {
			return nil, err
		} else if path == "" {
			continue
		}
		if err := json.Unmarshal(text, &config); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		found = true
	}
	own, ownPath, err := readFirst(dirs, "chat_template.jinja")
	if err != nil || !found && ownPath == "" {
		return nil, err
	}
	forTools, _, err := readFirst(dirs, "additional_chat_templates/tool_use.jinja")
	if err != nil {
		return nil, err
	}
	if ownPath != "" {
		config.Templates = templates{"default": string(own)}
	}
	return &llm.Traits{
		ChatTemplate: config.Templates["default"], ToolTemplate: cmp.Or(string(forTools), config.Templates["tool_use"]),
		BOS: string(config.BOS), EOS: string(config.EOS),
	}, nil
}

// readFirst returns no path if no folder has the file.
func readFirst(dirs []string, name string) (text []byte, path string, err error) {
	for _, dir := range dirs {
		path = filepath.Join(dir, name)
		if text, err = readText(path); err == nil {
			return text, path, nil
		} else if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
			return nil, "", fmt.Errorf("%s: %w", path, err)
		}
	}
	return nil, "", nil
}

func readText(path string) ([]byte, error) {
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() || info.Size() > maxTokenizerFile {
		return nil, fmt.Errorf("it must be a regular file of at most %d MiB", maxTokenizerFile>>20)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	// Windows editors mark their encoding, and the mark would begin every prompt.
	for mark, order := range map[string]binary.ByteOrder{"\xff\xfe": binary.LittleEndian, "\xfe\xff": binary.BigEndian} {
		if bytes.HasPrefix(data, []byte(mark)) {
			units := make([]uint16, len(data)/2)
			_, _ = binary.Decode(data, order, units) // the sizes agree
			data = []byte(string(utf16.Decode(units)))
		}
	}
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return nil, errors.New("it is not UTF-8 text; save it as that")
	}
	return bytes.TrimPrefix(data, []byte("\uFEFF")), nil
}

// templates are by name. In JSON they are one string, or a list of named ones.
type templates map[string]string

func (t *templates) UnmarshalJSON(data []byte) error {
	var only string
	if json.Unmarshal(data, &only) == nil {
		*t = templates{"default": only}
		return nil
	}
	var list []struct{ Name, Template string }
	if json.Unmarshal(data, &list) != nil {
		return errors.New("chat_template must be a string, or a list of objects with a name and a template")
	}
	*t = templates{}
	for _, named := range list {
		(*t)[named.Name] = named.Template
	}
	return nil
}

// A token is a string in JSON, or an object with that as its content.
type token string

func (t *token) UnmarshalJSON(data []byte) error {
	var added struct{ Content string }
	if json.Unmarshal(data, &added.Content) != nil && json.Unmarshal(data, &added) != nil {
		return errors.New("bos_token and eos_token must be strings, or objects with a content")
	}
	*t = cmp.Or(token(added.Content), *t)
	return nil
}
