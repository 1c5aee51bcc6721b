// Package gguf reads and checks the headers of GGUF files, and writes such files.
//
// llama.cpp aborts on some faults, crashes on a mapped file that is too short, and explains
// the rest poorly. So a file is checked here first, at a cost that a wake can afford.
package gguf

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
)

// The kinds of fault in a file. Errors wrap one of them, and name the file and the fix.
var (
	ErrNotGGUF     = errors.New("is not a GGUF file")
	ErrUnsupported = errors.New("is not supported")
	ErrTruncated   = errors.New("is truncated")
	ErrCorrupt     = errors.New("is corrupt")
	ErrNotAModel   = errors.New("is not a language model")
	ErrMissingPart = errors.New("is missing")
)

// Keys of metadata. Those of an architecture begin with its name: see Model.Setting.
const (
	KeyArchitecture = "general.architecture"
	KeyTokens       = "tokenizer.ggml.tokens"
	KeyBOS          = "tokenizer.ggml.bos_token_id"
	KeyEOS          = "tokenizer.ggml.eos_token_id"
	KeyChatTemplate = "tokenizer.chat_template"
	KeyToolTemplate = "tokenizer.chat_template.tool_use"

	keyAlignment    = "general.alignment"
	keySplitNumber  = "split.no"
	keySplitCount   = "split.count"
	keySplitTensors = "split.tensors.count"
)

const (
	magic            = "GGUF"
	oldestVersion    = 2
	version          = 3
	defaultAlignment = 32
)

// A Model is the header of a GGUF file, or those of all the parts of a split one.
type Model struct {
	// Paths are the parts, in order.
	Paths []string
	// Size is the bytes in all of them.
	Size int64
	// Metadata is the first part's.
	Metadata
	Tensors []Tensor
}

// Metadata holds numbers, booleans and strings as the Go types that the file names, and Arrays.
type Metadata map[string]any

// An Array describes a list in the metadata.
type Array struct {
	Len int
	// Values is set only for a short list of numbers, such as one for each layer.
	Values []any
	// In a list of strings, marks[i] is where element i*markEvery lies in the file.
	marks []int64
}

const markEvery = 256

// String returns "" if key does not hold a string.
func (m Metadata) String(key string) string {
	s, _ := m[key].(string)
	return s
}

// Int returns an integer of any width.
func (m Metadata) Int(key string) (int64, bool) { return asInt(m[key]) }

// Len returns 0 if key does not hold a list.
func (m Metadata) Len(key string) int {
	list, _ := m[key].(Array)
	return list.Len
}

// Architecture is a name such as "llama".
func (m Metadata) Architecture() string { return m.String(KeyArchitecture) }

// Setting returns one of the architecture's integers, such as "context_length" or
// "attention.head_count_kv", or 0. Of one that differs by layer it returns the largest.
func (m Metadata) Setting(name string) int {
	value := m[m.Architecture()+"."+name]
	largest, _ := asInt(value)
	list, _ := value.(Array)
	for _, element := range list.Values {
		n, _ := asInt(element)
		largest = max(largest, n)
	}
	return int(largest)
}

func asInt(value any) (int64, bool) {
	switch n := value.(type) {
	case uint8:
		return int64(n), true
	case int8:
		return int64(n), true
	case uint16:
		return int64(n), true
	case int16:
		return int64(n), true
	case uint32:
		return int64(n), true
	case int32:
		return int64(n), true
	case uint64:
		return int64(min(n, math.MaxInt64)), true
	case int64:
		return n, true
	}
	return 0, false
}

// TokenText returns the text of the token whose id is under a key such as KeyBOS, or "" if
// the model names none. It reads a little of the file again.
func (m *Model) TokenText(key string) (string, error) {
	tokens, _ := m.Metadata[KeyTokens].(Array)
	id, ok := m.Int(key)
	if !ok || id < 0 || id >= int64(tokens.Len) || tokens.marks == nil {
		return "", nil
	}
	file, err := os.Open(m.Paths[0])
	if err != nil {
		return "", err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	s := newScanner(file, info.Size(), 4<<10)
	s.skip(uint64(tokens.marks[id/markEvery]))
	s.skipStrings(int(id % markEvery))
	text := s.text(maxText)
	if s.err != nil {
		return "", fmt.Errorf("%q %w", filepath.Base(m.Paths[0]), s.err)
	}
	return text, nil
}
