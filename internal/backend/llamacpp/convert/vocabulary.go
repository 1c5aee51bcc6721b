package convert

import (
	"fmt"
	"strings"

	"neso/internal/backend/llamacpp/gguf"
)

// A tokenKind has the same number in GGUF and in SentencePiece.
type tokenKind int32

const (
	kindNormal tokenKind = iota + 1
	kindUnknown
	kindControl
	kindUserDefined
	kindUnused
	kindByte
)

type token struct {
	text  string
	kind  tokenKind // 0 for a row that has no token
	score float32
}

// A vocabulary is a tokenizer in llama.cpp's terms.
type vocabulary struct {
	// tokens has one for each row of the embeddings.
	tokens []token
	// With a splitter, which is llama.cpp's name for a pre-tokenizer, pairs merge in the order of
	// merges. Without one they merge by the score of the result, as in SentencePiece.
	splitter string
	merges   []string
	// spacePrefix is set for a vocabulary that spells spaces as ▁.
	spacePrefix spacePrefix
	nfc         bool
	// before and after are the tokens that are put around a text.
	before, after []int
}

// A spacePrefix says which texts get a space put before them.
type spacePrefix string

const (
	prefixAlways spacePrefix = "always" // each stretch between special tokens
	prefixFirst  spacePrefix = "first"  // one at the very start, unless it has one
	prefixNever  spacePrefix = "never"
)

const spaceMark = "▁"

// maxTokenLength bounds the work of trying every split of a token.
const maxTokenLength = 1 << 12

// put places a token of the tokenizer's own model.
func (v *vocabulary) put(id int, t token) error {
	if id < 0 || id >= len(v.tokens) {
		return fmt.Errorf("has token %d, and the model has only %d; check that all files are from one checkpoint", id, len(v.tokens))
	}
	if v.tokens[id].kind != 0 {
		return fmt.Errorf("has two tokens with the id %d; download it again", id)
	}
	if len(t.text) > maxTokenLength {
		return fmt.Errorf("has a token of %d bytes; download it again", len(t.text))
	}
	v.tokens[id] = t
	return nil
}

func (v *vocabulary) ids() map[string]int {
	ids := make(map[string]int, len(v.tokens))
	for id, t := range v.tokens {
		if t.kind != 0 {
			ids[t.text] = id
		}
	}
	return ids
}

// markBytes finds the tokens that characters outside the vocabulary fall back to.
func (v *vocabulary) markBytes() error {
	ids := v.ids()
	for b := range 256 {
		text := fmt.Sprintf("<0x%02X>", b)
		id, ok := ids[text]
		if !ok {
			return fmt.Errorf("has no token %s, and llama.cpp needs one for each byte; use the python backend", text)
		}
		v.tokens[id].kind = kindByte
	}
	return nil
}

func (v *vocabulary) store(metadata gguf.Metadata) error {
	texts, kinds, scores := make([]string, len(v.tokens)), make([]int32, len(v.tokens)), make([]float32, len(v.tokens))
	seen := make(map[string]bool, len(v.tokens))
	for id, t := range v.tokens {
		if t.kind == 0 {
			t = token{text: fmt.Sprintf("<|no token %d|>", id), kind: kindUnused}
		}
		// llama.cpp aborts on a repeated token, and cuts one short at a NUL.
		if seen[t.text] || t.text == "" || strings.Contains(t.text, "\x00") {
			return fmt.Errorf("the tokenizer's token %d, %.80q, is repeated, empty or has a NUL, which llama.cpp cannot hold; use the python backend", id, t.text)
		}
		seen[t.text] = true
		texts[id], kinds[id], scores[id] = t.text, int32(t.kind), t.score
	}
	set := func(name string, value any) { metadata["tokenizer.ggml."+name] = value }
	set("tokens", texts)
	set("token_type", kinds)
	set("add_bos_token", len(v.before) > 0)
	set("add_eos_token", len(v.after) > 0)
	set("clean_spaces", false)
	if v.nfc {
		set("normalizer.nfc", true)
	}
	if v.splitter == "" {
		set("model", "llama")
		set("scores", scores)
		set("add_space_prefix", v.spacePrefix == prefixAlways)
		return nil
	}
	set("model", "gpt2")
	set("pre", v.splitter)
	set("merges", v.merges)
	if v.spacePrefix != "" {
		set("metaspace.prepend_scheme", string(v.spacePrefix))
	}
	return nil
}
