package language

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"neso/internal/infer"
)

// A Prompt is one of the user's.
type Prompt struct {
	Text string
	// OutputTokens is the length of its answer, or 0 for the usual.
	OutputTokens int
}

// ReadPrompts reads a prompt from each line of a file: a JSON object if the name ends in .jsonl
// or .json, and otherwise the text itself.
func ReadPrompts(path string) ([]Prompt, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	extension := strings.ToLower(filepath.Ext(path))
	var prompts []Prompt
	for i, line := range bytes.Split(bytes.TrimPrefix(data, []byte("\uFEFF")), []byte("\n")) {
		prompt := Prompt{Text: strings.TrimSuffix(string(line), "\r")}
		switch {
		case len(bytes.TrimSpace(line)) == 0:
			continue
		case !utf8.Valid(line):
			err = errors.New("it is not UTF-8")
		case extension == ".jsonl" || extension == ".json":
			prompt, err = parsePrompt(line)
		}
		if err != nil {
			return nil, fmt.Errorf("line %d of %s: %w", i+1, infer.Quote(path), err)
		}
		prompts = append(prompts, prompt)
	}
	if len(prompts) == 0 {
		return nil, fmt.Errorf("%s has no prompts; write one on each line", infer.Quote(path))
	}
	return prompts, nil
}

func parsePrompt(line []byte) (Prompt, error) {
	var entry struct {
		Text, Prompt string
		TextInput    string `json:"text_input"`
		OutputLength *int   `json:"output_length"`
		Image, Audio json.RawMessage
	}
	err := json.Unmarshal(line, &entry)
	prompt := Prompt{Text: cmp.Or(entry.Text, entry.TextInput, entry.Prompt)}
	switch length := entry.OutputLength; {
	case entry.Image != nil || entry.Audio != nil:
		return prompt, errors.New("it has an image or audio, and only text can be sent")
	case err != nil || prompt.Text == "":
		return prompt, errors.New(`expected an object such as {"text": "Hello", "output_length": 20} on each line`)
	case length != nil && (*length < 1 || *length > MostTokens):
		return prompt, fmt.Errorf("output_length is %d; expected 1 to %d", *length, MostTokens)
	case length != nil:
		prompt.OutputTokens = *length
	}
	return prompt, nil
}
