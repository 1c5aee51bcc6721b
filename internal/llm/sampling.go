package llm

import "encoding/json"

// Sampling says how to continue a prompt. Its JSON has vLLM's names and meanings.
type Sampling struct {
	// N is the number of choices.
	N int `json:"n"`
	// MaxTokens is nil for as many as the context has room for.
	MaxTokens *int `json:"max_tokens"`
	MinTokens int  `json:"min_tokens"`

	// Temperature 0 always takes the likeliest token.
	Temperature float64 `json:"temperature"`
	TopP        float64 `json:"top_p"`
	// TopK is 0 or -1 for all.
	TopK int     `json:"top_k"`
	MinP float64 `json:"min_p"`
	Seed *int64  `json:"seed"`

	// The first two count the completion's tokens, and the third the prompt's as well.
	PresencePenalty   float64           `json:"presence_penalty"`
	FrequencyPenalty  float64           `json:"frequency_penalty"`
	RepetitionPenalty float64           `json:"repetition_penalty"`
	LogitBias         map[int32]float32 `json:"logit_bias"`

	Stop              []string `json:"stop"`
	StopTokenIDs      []int32  `json:"stop_token_ids"`
	IgnoreEOS         bool     `json:"ignore_eos"`
	IncludeStop       bool     `json:"include_stop_str_in_output"`
	SkipSpecialTokens bool     `json:"skip_special_tokens"`

	// Logprobs, if set, asks for the chosen token's and for so many of the likeliest.
	Logprobs  *int       `json:"logprobs"`
	Structure *Structure `json:"structured_outputs"`
}

// DefaultSampling is what a request gets for each parameter that it leaves out.
func DefaultSampling() Sampling {
	return Sampling{N: 1, MaxTokens: new(16), Temperature: 1, TopP: 1, RepetitionPenalty: 1, SkipSpecialTokens: true}
}

// A Structure constrains the output. Exactly one field is set.
type Structure struct {
	// JSON is a JSON Schema.
	JSON       json.RawMessage `json:"json,omitempty"`
	JSONObject bool            `json:"json_object,omitempty"`
	Choice     []string        `json:"choice,omitempty"`
	Regex      string          `json:"regex,omitempty"`
	// Grammar is in GBNF, and starts at the rule root.
	Grammar string `json:"grammar,omitempty"`
}
