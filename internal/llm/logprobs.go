package llm

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A Candidate is a token at one position, as likely as the model found it before
// any sampling parameter was applied.
type Candidate struct {
	Token   int32
	Logprob float32
	// Rank counts from 1.
	Rank int
	// Text may begin or end inside a character.
	Text string
}

// A Step is the chosen token, and then the others among the likeliest. In JSON it is an
// object from token ids, and only their order tells which was chosen.
type Step []Candidate

// LeastLogprob stands for minus infinity, which JSON lacks.
const LeastLogprob = -9999

type candidateJSON struct {
	Logprob float32 `json:"logprob"`
	Rank    int     `json:"rank"`
	Text    string  `json:"decoded_token"`
	// Bytes is Neso's addition, for text that is not whole characters.
	Bytes []byte `json:"bytes,omitempty"`
}

// MarshalJSON implements json.Marshaler.
func (s Step) MarshalJSON() ([]byte, error) {
	out := []byte{'{'}
	for i, c := range s {
		value := candidateJSON{Logprob: max(c.Logprob, LeastLogprob), Rank: c.Rank, Text: c.Text}
		if math.IsNaN(float64(c.Logprob)) {
			value.Logprob = LeastLogprob
		}
		if !utf8.ValidString(c.Text) {
			value.Text, value.Bytes = strings.ToValidUTF8(c.Text, "\uFFFD"), []byte(c.Text)
		}
		encoded, err := json.Marshal(value)
		if err != nil {
			return nil, err
		}
		if i > 0 {
			out = append(out, ',')
		}
		out = append(strconv.AppendQuote(out, strconv.Itoa(int(c.Token))), ':')
		out = append(out, encoded...)
	}
	return append(out, '}'), nil
}

var errNoStep = errors.New("expected an object from token ids to their logprobs")

// UnmarshalJSON implements json.Unmarshaler.
func (s *Step) UnmarshalJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	if open, err := decoder.Token(); err != nil || open != json.Delim('{') {
		return errNoStep
	}
	for *s = nil; decoder.More(); {
		key, _ := decoder.Token()
		id, _ := key.(string)
		token, err := strconv.ParseInt(id, 10, 32)
		var value candidateJSON
		if err != nil || decoder.Decode(&value) != nil {
			return errNoStep
		}
		if value.Bytes != nil {
			value.Text = string(value.Bytes)
		}
		*s = append(*s, Candidate{int32(token), value.Logprob, value.Rank, value.Text})
	}
	if len(*s) == 0 {
		return errNoStep
	}
	return nil
}
