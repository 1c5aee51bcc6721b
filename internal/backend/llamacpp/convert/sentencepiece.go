package convert

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"neso/internal/llm"
)

// A sentencePiece is what matters of a tokenizer.model.
type sentencePiece struct {
	pieces []token
	bpe    bool
	// rewrites is set if text is changed by more than marking its spaces.
	rewrites    bool
	dummyPrefix bool
}

func (c *conversion) readSentencePiece(v *vocabulary, config tokenizerConfig, traits *llm.Traits) error {
	data, err := readFile(c.dir, sentencePieceFile)
	if err != nil {
		return err
	}
	if err := c.followSentencePiece(v, data, config); err != nil {
		return fmt.Errorf("%s %w", sentencePieceFile, err)
	}
	var older map[string]int
	if err := readOptionalJSON(c.dir, addedTokensFile, &older); err != nil {
		return err
	}
	added := map[int]addedToken{}
	for text, id := range older {
		added[id] = addedToken{Text: text}
	}
	c.placeAdded(v, added, config.Added)

	// The defaults are those of LLaMA's tokenizer.
	traits.BOS, traits.EOS = cmp.Or(traits.BOS, "<s>"), cmp.Or(traits.EOS, "</s>")
	ids := v.ids()
	if id, known := ids[traits.BOS]; known && unlessFalse(config.AddBOS) {
		v.before = []int{id}
	}
	if id, known := ids[traits.EOS]; known && config.AddEOS != nil && *config.AddEOS {
		v.after = []int{id}
	}
	return nil
}

func (c *conversion) followSentencePiece(v *vocabulary, data []byte, config tokenizerConfig) error {
	model, ok := parseSentencePiece(data)
	switch {
	case !ok:
		return fmt.Errorf("is truncated, or is not a SentencePiece model; download it again, or add the checkpoint's %s", tokenizerFile)
	case !model.bpe:
		return fmt.Errorf("is not a BPE model, and only those are converted; %s", useGGUF)
	case model.rewrites:
		return errors.New("normalizes text or whitespace, which llama.cpp does not do for BPE; use the python backend")
	}
	for id, piece := range model.pieces {
		if piece.kind == kindUserDefined { // found in the text as it was typed
			piece.text = strings.ReplaceAll(piece.text, spaceMark, " ")
		}
		if err := v.put(id, piece); err != nil {
			return err
		}
	}
	switch {
	case !*cmp.Or(config.AddPrefixSpace, &model.dummyPrefix):
		v.spacePrefix = prefixNever
	case unlessFalse(config.Legacy):
		v.spacePrefix = prefixAlways
	default:
		v.spacePrefix = prefixFirst
		v.mergeByScores()
		c.splitAtNewlines(v)
	}
	return v.markBytes()
}

// parseSentencePiece reads a ModelProto, by the field numbers of sentencepiece_model.proto.
func parseSentencePiece(data []byte) (*sentencePiece, bool) {
	var pieces []token
	var trainer, normalizer map[protowire.Number]field
	ok := true
	message := func(data []byte) map[protowire.Number]field {
		fields := map[protowire.Number]field{}
		ok = eachField(data, func(number protowire.Number, f field) { fields[number] = f }) && ok
		return fields
	}
	whole := eachField(data, func(number protowire.Number, f field) {
		switch number {
		case 1:
			piece := message(f.bytes)
			text, score, kind := piece[1].bytes, piece[2].number, cmp.Or(tokenKind(piece[3].number), kindNormal)
			ok = ok && kind >= kindNormal && kind <= kindByte
			if kind == kindByte { // markBytes checks the spelling, which llama.cpp relies on
				kind = kindNormal
			}
			pieces = append(pieces, token{string(text), kind, math.Float32frombits(uint32(score))})
		case 2:
			trainer = message(f.bytes)
		case 3:
			normalizer = message(f.bytes)
		}
	})
	onByDefault := func(number protowire.Number) bool {
		f, set := normalizer[number]
		return !set || f.number != 0
	}
	const (
		modelType, bpe, spaceAsSuffix                         = 3, 2, 24
		characterMap, dummyPrefix, trimsSpaces, escapesSpaces = 2, 3, 4, 5
	)
	return &sentencePiece{
		pieces:      pieces,
		bpe:         trainer[modelType].number == bpe,
		dummyPrefix: onByDefault(dummyPrefix),
		rewrites: len(normalizer[characterMap].bytes) > 0 || onByDefault(trimsSpaces) || !onByDefault(escapesSpaces) ||
			trainer[spaceAsSuffix].number != 0,
	}, whole && ok && len(pieces) > 0 && trainer != nil && normalizer != nil
}

// A field of a protobuf message has one of its values set.
type field struct {
	number uint64
	bytes  []byte
}

// eachField reports whether the message is well formed.
func eachField(data []byte, visit func(protowire.Number, field)) bool {
	for len(data) > 0 {
		number, wireType, length := protowire.ConsumeField(data)
		if length < 0 {
			return false
		}
		_, _, tagLength := protowire.ConsumeTag(data)
		var f field
		switch value := data[tagLength:length]; wireType {
		case protowire.VarintType:
			f.number, _ = protowire.ConsumeVarint(value)
		case protowire.Fixed32Type:
			bits, _ := protowire.ConsumeFixed32(value)
			f.number = uint64(bits)
		case protowire.BytesType:
			f.bytes, _ = protowire.ConsumeBytes(value)
		}
		visit(number, f)
		data = data[length:]
	}
	return true
}
