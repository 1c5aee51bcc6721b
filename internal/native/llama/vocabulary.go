package llama

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
	"unsafe"

	"golang.org/x/text/unicode/norm"

	"neso/internal/native/libc"
)

// A Vocabulary belongs to a model. Tokens given to it must be from 0 to below Size.
type Vocabulary struct {
	lib    *Library
	handle handle
	kind   int
	size   int
	// composes is set for a tokenizer that normalizes to NFC, which llama.cpp leaves undone.
	composes bool
	// alphabet is nil if any text can be spelled.
	alphabet func() map[string]bool
}

func (m *Model) readVocabulary() (*Vocabulary, error) {
	l := m.lib
	h := l.vocabulary.call(m.handle)
	v := &Vocabulary{lib: l, handle: h, kind: l.vocabularyType.number(h), size: l.vocabularySize.number(h)}
	if v.kind == LLAMA_VOCAB_TYPE_NONE || v.size <= 0 {
		return nil, errors.New("the file has no tokenizer")
	}
	v.composes = m.metadata("tokenizer.ggml.normalizer.nfc") == "true"
	v.alphabet = sync.OnceValue(v.readAlphabet)
	return v, nil
}

// Size is the number of tokens.
func (v *Vocabulary) Size() int { return v.size }

// Ends reports whether a token ends a completion.
func (v *Vocabulary) Ends(token int32) bool {
	return v.lib.endsGeneration.truth(v.handle, uintptr(token))
}

// Special reports whether a token is markup rather than text.
func (v *Vocabulary) Special(token int32) bool {
	return v.lib.tokenAttribute.number(v.handle, uintptr(token))&(LLAMA_TOKEN_ATTR_CONTROL|LLAMA_TOKEN_ATTR_UNKNOWN) != 0
}

// Piece is a token's bytes, which need not be whole characters.
func (v *Vocabulary) Piece(token int32) string {
	return string(fill(32, func(out []byte) uintptr {
		return v.lib.piece.call(v.handle, uintptr(token), uintptr(unsafe.Pointer(&out[0])), uintptr(len(out)), 0, cBool(true))
	}))
}

// Detokenize is the inverse of Tokenize.
func (v *Vocabulary) Detokenize(tokens []int32, skipSpecial bool) string {
	return string(fill(8*len(tokens)+8, func(out []byte) uintptr {
		return v.lib.detokenize.call(v.handle, uintptr(unsafe.Pointer(unsafe.SliceData(tokens))), uintptr(len(tokens)),
			uintptr(unsafe.Pointer(&out[0])), uintptr(len(out)), cBool(false), cBool(!skipSpecial))
	}))
}

// fill calls a function that returns how much it wrote, or minus the room that it needs.
func fill[T any](guess int, write func(out []T) uintptr) []T {
	for {
		out := make([]T, guess)
		length := int(int32(write(out)))
		if length >= 0 {
			return out[:length]
		}
		guess = -length
	}
}

// Tokenize takes any text below 1 GiB, and reads special tokens in it as such. With
// addSpecial it adds those that the model expects around a text.
func (v *Vocabulary) Tokenize(text string, addSpecial bool) ([]int32, error) {
	if !utf8.ValidString(text) {
		return nil, errors.New("the text is not valid UTF-8")
	}
	if v.composes {
		text = norm.NFC.String(text)
	}
	if err := v.checkSpelling(text); err != nil {
		return nil, err
	}
	if v.kind != LLAMA_VOCAB_TYPE_BPE || firstCut(text) == len(text) {
		return v.tokenize(text, addSpecial), nil
	}
	var tokens []int32
	for text != "" {
		cut := firstCut(text)
		tokens, text = append(tokens, v.tokenize(text[:cut], false)...), text[cut:]
	}
	around := v.tokenize("", addSpecial)
	if len(around) > 0 && v.lib.addsBOS.truth(v.handle) {
		return slices.Concat(around[:1], tokens, around[1:]), nil
	}
	return append(tokens, around...), nil
}

func (v *Vocabulary) tokenize(text string, addSpecial bool) []int32 {
	return fill(len(text)+8, func(out []int32) uintptr {
		return v.lib.tokenize.call(v.handle, uintptr(unsafe.Pointer(libc.CString(text))), uintptr(len(text)),
			uintptr(unsafe.Pointer(&out[0])), uintptr(len(out)), cBool(addSpecial), cBool(true))
	})
}

// longestRun is in characters. Some BPE tokenizers split words with std::regex, which
// recurses for each character of a match until the stack overflows.
const longestRun = 4096

// firstCut is where text first has an overlong run of spaces or of other characters, or its end.
func firstCut(text string) int {
	run, spaces := 0, false
	for i, r := range text {
		if unicode.IsSpace(r) != spaces {
			run, spaces = 0, !spaces
		}
		if run++; run > longestRun {
			return i
		}
	}
	return len(text)
}

// checkSpelling refuses what a SentencePiece vocabulary without byte tokens would throw for.
func (v *Vocabulary) checkSpelling(text string) error {
	alphabet := v.alphabet()
	if alphabet == nil {
		return nil
	}
	for _, r := range strings.ReplaceAll(" "+text, " ", "▁") {
		if alphabet[string(r)] {
			continue
		}
		for _, b := range []byte(string(r)) {
			if !alphabet[byteToken(int(b))] {
				return fmt.Errorf("the model's vocabulary cannot spell %q", r)
			}
		}
	}
	return nil
}

func byteToken(b int) string { return fmt.Sprintf("<0x%02X>", b) }

func (v *Vocabulary) readAlphabet() map[string]bool {
	if v.kind != LLAMA_VOCAB_TYPE_SPM {
		return nil
	}
	// The byte tokens come early, so a complete vocabulary is not read to its end.
	alphabet, bytes := map[string]bool{}, 0
	for token := range v.size {
		text := libc.GoString(v.lib.tokenText.call(v.handle, uintptr(token)))
		if strings.HasPrefix(text, "<0x") && text == byteToken(bytes) {
			if bytes++; bytes == 256 {
				return nil
			}
		}
		if strings.HasPrefix(text, "<0x") || utf8.RuneCountInString(text) == 1 {
			alphabet[text] = true
		}
	}
	return alphabet
}
