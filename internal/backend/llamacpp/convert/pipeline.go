package convert

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A step is a normalizer, a pre-tokenizer or a post-processor in a tokenizer.json.
type step struct {
	Type string `json:"type"`

	Normalizers   []*step `json:"normalizers"`
	PreTokenizers []*step `json:"pretokenizers"`
	Processors    []*step `json:"processors"`

	Pattern        struct{ String, Regex string } `json:"pattern"`
	Behavior       string                         `json:"behavior"`
	Invert         bool                           `json:"invert"`
	Content        string                         `json:"content"`
	Prepend        string                         `json:"prepend"`
	Replacement    string                         `json:"replacement"`
	PrependScheme  spacePrefix                    `json:"prepend_scheme"`
	AddPrefixSpace *bool                          `json:"add_prefix_space"`
	UseRegex       *bool                          `json:"use_regex"`
	Split          *bool                          `json:"split"`
	Individual     bool                           `json:"individual_digits"`

	Single        []struct{ SpecialToken *struct{ ID string } } `json:"single"`
	SpecialTokens map[string]struct{ IDs []int }                `json:"special_tokens"`
}

func (s *step) flatten() []*step {
	if s == nil {
		return nil
	}
	if s.Type != "Sequence" {
		return []*step{s}
	}
	var steps []*step
	for _, inner := range slices.Concat(s.Normalizers, s.PreTokenizers, s.Processors) {
		steps = append(steps, inner.flatten()...)
	}
	return steps
}

// describe spells out what is done to a text before pairs merge, with every setting that
// matters. A tokenizer is recognised by this, not by its name or its vocabulary.
func describe(normalizer, preTokenizer *step) string {
	var words []string
	for _, s := range slices.Concat(normalizer.flatten(), preTokenizer.flatten()) {
		words = append(words, s.describe())
	}
	return strings.Join(words, " ")
}

func (s *step) describe() string {
	switch s.Type {
	case "Split":
		// Removing what does not match is isolating what does, for patterns that match everything.
		if s.Behavior == "Isolated" && !s.Invert || s.Behavior == "Removed" && s.Invert {
			return "Split(" + s.Pattern.Regex + ")"
		}
	case "ByteLevel":
		return fmt.Sprintf("ByteLevel(prefix=%t,regex=%t)", unlessFalse(s.AddPrefixSpace), unlessFalse(s.UseRegex))
	case "Digits":
		return fmt.Sprintf("Digits(individual=%t)", s.Individual)
	case "Prepend":
		return "Prepend(" + s.Prepend + ")"
	case "Replace":
		return "Replace(" + s.Pattern.String + "," + s.Content + ")"
	case "Metaspace":
		prefix := cmp.Or(s.PrependScheme, prefixAlways)
		if !unlessFalse(s.AddPrefixSpace) {
			prefix = prefixNever
		}
		return fmt.Sprintf("Metaspace(%s,%s,split=%t)", s.Replacement, prefix, unlessFalse(s.Split))
	}
	return s.Type
}

func unlessFalse(setting *bool) bool { return setting == nil || *setting }

func unknownPipeline(pipeline string) error {
	return fmt.Errorf("prepares text in a way that Neso cannot match in llama.cpp (%.400q); %s", pipeline, useGGUF)
}

// Parts of the patterns that published tokenizers split by.
const (
	words      = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+`
	upper      = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`
	lower      = `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
	casedWords = `[^\r\n\p{L}\p{N}]?` + upper + `*` + lower + `+|[^\r\n\p{L}\p{N}]?` + upper + `+` + lower + `*`
	spaces     = `|\s*[\r\n]+|\s+(?!\S)|\s+`
	gpt2Split  = "ByteLevel(prefix=false,regex=true)"
)

func splitBy(pattern string) string {
	return "Split(" + pattern + ") ByteLevel(prefix=false,regex=false)"
}

// A splitter has llama.cpp's names for a pipeline: one that always merges pair by pair, and one
// that first looks up the whole word, as ignore_merges asks.
type splitter struct{ merging, lookingUp, caveat string }

var byteLevelSplitters = map[string]splitter{
	gpt2Split:                              {merging: "gpt-2"},
	"Digits(individual=true) " + gpt2Split: {merging: "smollm"},
	splitBy(words + `|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*` + spaces): {merging: "dbrx", lookingUp: "llama-bpe"},
	splitBy(words + `|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*` + spaces):      {merging: "qwen2"},
	splitBy(casedWords + `|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*` + spaces): {
		lookingUp: "tekken",
		caveat:    "a word with a capital inside may be tokenized differently, because llama.cpp knows the case of ASCII letters only",
	},
}

const ignoreMergesCaveat = "rare words may be tokenized differently, because llama.cpp fixes ignore_merges for this kind of tokenizer"

func (c *conversion) followByteLevel(v *vocabulary, pipeline string, ignoreMerges bool) error {
	var rest string
	rest, v.nfc = strings.CutPrefix(pipeline, "NFC ")
	s, known := byteLevelSplitters[rest]
	if !known {
		return unknownPipeline(pipeline)
	}
	exact, other := s.merging, s.lookingUp
	if ignoreMerges {
		exact, other = other, exact
	}
	if v.splitter = cmp.Or(exact, other); exact == "" {
		c.warn(ignoreMergesCaveat)
	}
	if s.caveat != "" {
		c.warn("%s", s.caveat)
	}
	return nil
}

// followSpaceMarks handles a SentencePiece model that was turned into a tokenizer.json.
func (c *conversion) followSpaceMarks(v *vocabulary, pipeline string, ignoreMerges bool) error {
	switch pipeline {
	case "Prepend(▁) Replace( ,▁)":
		v.spacePrefix = prefixAlways
	case "Metaspace(▁,always,split=false)":
		v.spacePrefix = prefixAlways
		c.warn("a text that begins with a space gets a second one, because llama.cpp always puts one before it")
	case "Metaspace(▁,first,split=false)":
		v.spacePrefix = prefixFirst
	case "Metaspace(▁,never,split=false)", "Replace( ,▁)":
		v.spacePrefix = prefixNever
	default:
		return unknownPipeline(pipeline)
	}
	if ignoreMerges {
		c.warn(ignoreMergesCaveat)
	}
	if v.spacePrefix == prefixAlways {
		c.scoreByMerges(v)
	} else {
		c.splitAtNewlines(v)
	}
	return v.markBytes()
}
