package convert

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"neso/internal/backend/llamacpp/gguf"
	"neso/internal/llm"
	"neso/internal/llm/chat"
)

// A tokenizerConfig is the part of a tokenizer_config.json that chat.ReadTraits does not read.
type tokenizerConfig struct {
	Added          map[int]addedToken `json:"added_tokens_decoder"`
	AddBOS         *bool              `json:"add_bos_token"`
	AddEOS         *bool              `json:"add_eos_token"`
	Legacy         *bool              `json:"legacy"`
	AddPrefixSpace *bool              `json:"add_prefix_space"`
}

// An addedToken is found in a text before the rest is split.
type addedToken struct {
	ID         int    `json:"id"`
	Text       string `json:"content"`
	Special    bool   `json:"special"`
	Normalized bool   `json:"normalized"`
	StripLeft  bool   `json:"lstrip"`
	StripRight bool   `json:"rstrip"`
	SingleWord bool   `json:"single_word"`
}

func (c *conversion) addTokenizer() error {
	var config tokenizerConfig
	if err := readOptionalJSON(c.dir, tokenizerConfigFile, &config); err != nil {
		return err
	}
	traits, err := chat.ReadTraits(c.dir)
	if err != nil {
		return err
	}
	traits = cmp.Or(traits, &llm.Traits{})

	v := &vocabulary{tokens: make([]token, c.config.VocabSize)}
	if exists(c.dir, tokenizerFile) {
		err = c.readTokenizerJSON(v, config)
	} else {
		err = c.readSentencePiece(v, config, traits)
	}
	if err != nil {
		return err
	}
	if err := c.addSpecialTokens(v, traits); err != nil {
		return err
	}
	if traits.ChatTemplate != "" {
		c.metadata[gguf.KeyChatTemplate] = traits.ChatTemplate
	}
	if traits.ToolTemplate != "" {
		c.metadata[gguf.KeyToolTemplate] = traits.ToolTemplate
	}
	return v.store(c.metadata)
}

// placeAdded lays the lists over the vocabulary. Where two have an id, the later one counts.
func (c *conversion) placeAdded(v *vocabulary, lists ...map[int]addedToken) {
	added := map[int]addedToken{}
	for _, list := range lists {
		maps.Copy(added, list)
	}
	var rowless, inexact []string
	for _, id := range slices.Sorted(maps.Keys(added)) {
		t := added[id]
		if id < 0 || id >= len(v.tokens) {
			rowless = append(rowless, t.Text)
			continue
		}
		if t.StripLeft || t.StripRight || t.SingleWord || t.Normalized && v.spacePrefix == prefixAlways {
			inexact = append(inexact, t.Text)
		}
		kind := kindUserDefined
		if t.Special {
			kind = kindControl
		}
		v.tokens[id] = token{text: t.Text, kind: kind}
	}
	if len(rowless) > 0 {
		c.warn("the model has no embeddings for the tokenizer's %s, which will be read as plain text", sample(rowless))
	}
	if len(inexact) > 0 {
		c.warn("text next to %s may be tokenized differently, because llama.cpp ignores lstrip, rstrip, single_word and normalized", sample(inexact))
	}
}

func sample(texts []string) string {
	if len(texts) == 1 {
		return fmt.Sprintf("%.80q", texts[0])
	}
	return fmt.Sprintf("%.80q and %d more", texts[0], len(texts)-1)
}

// GGUF has room for three tokens that end a generation.
var endKeys = []string{gguf.KeyEOS, "tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"}

func (c *conversion) addSpecialTokens(v *vocabulary, traits *llm.Traits) error {
	ids := v.ids()
	// llama.cpp has one BOS, and one EOS, both to put around a text and for templates to print.
	choose := func(name, text string, around []int) []int {
		id, named := ids[text]
		if !named {
			return around
		}
		v.tokens[id].kind = kindControl
		if len(around) > 0 && around[0] != id && strings.Contains(traits.ChatTemplate, name) {
			c.warn("the chat template's %s will be %.80q, which the tokenizer adds to each text, not %.80q", name, v.tokens[around[0]].text, text)
		}
		return slices.Concat(around, []int{id})
	}
	if starts := choose("bos_token", traits.BOS, v.before); len(starts) > 0 {
		c.metadata[gguf.KeyBOS] = uint32(starts[0])
	}

	var generation struct {
		EOS tokenIDs `json:"eos_token_id"`
	}
	if err := readOptionalJSON(c.dir, generationConfigFile, &generation); err != nil {
		return err
	}
	if generation.EOS == nil {
		generation.EOS = c.config.EOS
	}
	var ends []int
	for _, id := range slices.Concat(choose("eos_token", traits.EOS, v.after), generation.EOS) {
		switch {
		case slices.Contains(ends, id):
		case id < 0 || id >= len(v.tokens):
			c.warn("eos_token_id %d is not in the vocabulary", id)
		case len(ends) == len(endKeys):
			c.warn("token %d may not end a generation, because a GGUF holds only %d of eos_token_id; pass it in stop_token_ids", id, len(endKeys))
		default:
			c.metadata[endKeys[len(ends)]] = uint32(id)
			ends = append(ends, id)
		}
	}
	if len(ends) == 0 { // llama.cpp would pick one
		return fmt.Errorf("the checkpoint names no token that ends a text; set eos_token_id in %s", generationConfigFile)
	}

	// Qwen's vocabulary has an ordinary "</s>" that no text is split into. llama.cpp would take
	// it for a special token by its spelling, and find it in HTML.
	if id, ok := ids["</s>"]; ok && v.spacePrefix == "" && v.tokens[id].kind == kindNormal && !slices.Contains(ends, id) {
		v.tokens[id] = token{}
	}
	return nil
}
