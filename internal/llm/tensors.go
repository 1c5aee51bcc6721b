package llm

import (
	"slices"

	"neso/internal/pb"
)

// The inputs of Triton's vLLM backend. Each has one element, and all but the first are optional.
const (
	TextInput               = "text_input"              // BYTES
	Stream                  = "stream"                  // BOOL
	SamplingParameters      = "sampling_parameters"     // BYTES: a Sampling in JSON
	ExcludeInputInOutput    = "exclude_input_in_output" // BOOL
	ReturnFinishReason      = "return_finish_reason"    // BOOL, as are the next four
	ReturnCumulativeLogprob = "return_cumulative_logprob"
	ReturnLogprobs          = "return_logprobs"
	ReturnNumInputTokens    = "return_num_input_tokens"
	ReturnNumOutputTokens   = "return_num_output_tokens"
	// EmbeddingRequest is BYTES: an Embedding in JSON. The answer is then a JSON list of
	// numbers in TextOutput.
	EmbeddingRequest = "embedding_request"
)

// Its outputs. Each has an element for each of the n choices, except NumInputTokens.
// In a stream, text, logprobs and the count of output tokens cover only what is new.
const (
	TextOutput        = "text_output"        // BYTES
	FinishReason      = "finish_reason"      // BYTES: Stopped, OutOfTokens or Unfinished
	CumulativeLogprob = "cumulative_logprob" // FP32
	Logprobs          = "logprobs"           // BYTES: a list of Step in JSON, or null
	NumInputTokens    = "num_input_tokens"   // UINT32
	NumOutputTokens   = "num_output_tokens"  // UINT32
)

// Neso's additions. A protocol sends one only to a model that declares it.
const (
	// InputIDs, INT32 of any length, is the prompt in place of TextInput's, which is then empty.
	InputIDs = "input_ids"
	// AddSpecialTokens, BOOL, is false for a prompt that a chat template has completed.
	AddSpecialTokens = "add_special_tokens"
	// ReturnNumCachedTokens, BOOL, asks for NumCachedTokens, UINT32: how many of the
	// prompt's tokens were found in the KV cache.
	ReturnNumCachedTokens = "return_num_cached_tokens"
	NumCachedTokens       = "num_cached_tokens"
)

// The values of FinishReason.
const (
	Stopped     = "stop"
	OutOfTokens = "length"
	Unfinished  = "None" // as Python prints it
)

// An Embedding asks for the vector of one text.
type Embedding struct {
	// Input is a string or a list of token ids.
	Input   any `json:"input"`
	Pooling struct {
		// Dimensions, a list of one, cuts the vector to that length.
		Dimensions []int `json:"dimensions,omitempty"`
	} `json:"pooling_params"`
}

// HasTextTensors reports whether a completed configuration is a language model's.
func HasTextTensors(cfg *pb.ModelConfig) bool {
	return slices.ContainsFunc(cfg.GetInput(), func(in *pb.ModelInput) bool {
		return in.GetName() == TextInput && in.GetDataType() == pb.DataType_TYPE_STRING
	}) && slices.ContainsFunc(cfg.GetOutput(), func(out *pb.ModelOutput) bool {
		return out.GetName() == TextOutput && out.GetDataType() == pb.DataType_TYPE_STRING
	})
}
