package convert

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// A tokenizerJSON is a file of the tokenizers library.
type tokenizerJSON struct {
	Added         []addedToken `json:"added_tokens"`
	Normalizer    *step        `json:"normalizer"`
	PreTokenizer  *step        `json:"pre_tokenizer"`
	PostProcessor *step        `json:"post_processor"`
	Model         struct {
		Type string `json:"type"`
		// Vocab has another shape in each type of model.
		Vocab        json.RawMessage `json:"vocab"`
		Merges       []merge         `json:"merges"`
		ByteFallback bool            `json:"byte_fallback"`
		IgnoreMerges bool            `json:"ignore_merges"`
		Dropout      float64         `json:"dropout"`
		Prefix       string          `json:"continuing_subword_prefix"`
		Suffix       string          `json:"end_of_word_suffix"`
	} `json:"model"`
}

// A merge is two tokens with a space between. Newer files have them as a list.
type merge string

func (m *merge) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, (*string)(m))
	}
	var pair []string
	err := json.Unmarshal(data, &pair)
	*m = merge(strings.Join(pair, " "))
	return err
}

func (c *conversion) readTokenizerJSON(v *vocabulary, config tokenizerConfig) error {
	var file tokenizerJSON
	if err := readJSON(c.dir, tokenizerFile, &file); err != nil {
		return err
	}
	if err := c.followTokenizerJSON(v, &file); err != nil {
		return fmt.Errorf("%s %w", tokenizerFile, err)
	}
	added := make(map[int]addedToken, len(file.Added))
	for _, t := range file.Added {
		added[t.ID] = t
	}
	c.placeAdded(v, added, config.Added)

	// transformers 5 believes tokenizer.json; in version 4 it depends on the tokenizer's class.
	if config.AddBOS != nil && *config.AddBOS != (len(v.before) > 0) || config.AddEOS != nil && *config.AddEOS != (len(v.after) > 0) {
		c.warn("add_bos_token or add_eos_token in %s disagrees with the post_processor in %s, which is followed", tokenizerConfigFile, tokenizerFile)
	}
	return nil
}

func (c *conversion) followTokenizerJSON(v *vocabulary, file *tokenizerJSON) error {
	model := &file.Model
	var ids map[string]int
	switch {
	case model.Type != "BPE" && (model.Type != "" || model.Merges == nil):
		return fmt.Errorf("has a model of type %.40q, and only BPE is converted; %s", model.Type, useGGUF)
	case model.Dropout != 0 || model.Prefix != "" || model.Suffix != "":
		return errors.New("sets dropout, continuing_subword_prefix or end_of_word_suffix, which llama.cpp lacks; use the python backend")
	case json.Unmarshal(model.Vocab, &ids) != nil || len(ids) == 0:
		return errors.New("has no vocab from tokens to ids; download it again")
	}
	for text, id := range ids {
		if err := v.put(id, token{text: text, kind: kindNormal}); err != nil {
			return err
		}
	}
	for _, m := range model.Merges {
		left, right, _ := strings.Cut(string(m), " ")
		if _, known := ids[left+right]; !known || left == "" || right == "" || strings.Contains(right, " ") {
			return fmt.Errorf("has the merge %.80q, which is not two tokens that make a third; download it again", m)
		}
		v.merges = append(v.merges, string(m))
	}
	if err := v.followPostProcessor(file.PostProcessor); err != nil {
		return err
	}
	pipeline := describe(file.Normalizer, file.PreTokenizer)
	if model.ByteFallback && !strings.Contains(pipeline, "ByteLevel") {
		return c.followSpaceMarks(v, pipeline, model.IgnoreMerges)
	}
	return c.followByteLevel(v, pipeline, model.IgnoreMerges)
}

func (v *vocabulary) followPostProcessor(processor *step) error {
	for _, s := range processor.flatten() {
		if s.Type == "ByteLevel" { // only moves offsets
			continue
		}
		if s.Type != "TemplateProcessing" {
			return fmt.Errorf("has a post_processor of type %.40q, which is not converted; %s", s.Type, useGGUF)
		}
		side := &v.before
		for _, piece := range s.Single {
			if piece.SpecialToken == nil {
				side = &v.after
				continue
			}
			*side = append(*side, s.SpecialTokens[piece.SpecialToken.ID].IDs...)
		}
	}
	for _, side := range [][]int{v.before, v.after} {
		if len(side) > 1 || len(side) == 1 && (side[0] < 0 || side[0] >= len(v.tokens)) {
			return fmt.Errorf("puts the tokens %v on one side of a text, and llama.cpp puts at most one, from the vocabulary; use the python backend", side)
		}
	}
	return nil
}
