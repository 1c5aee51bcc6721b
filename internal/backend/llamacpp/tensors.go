package llamacpp

import (
	"neso/internal/config"
	"neso/internal/llm"
	"neso/internal/tensor"
)

var one, many = tensor.Shape{1}, tensor.Shape{tensor.Variable}

var inputs = []config.TensorSpec{
	{Name: llm.TextInput, Type: tensor.Bytes, Shape: one},
	{Name: llm.Stream, Type: tensor.Bool, Shape: one, Optional: true},
	{Name: llm.SamplingParameters, Type: tensor.Bytes, Shape: one, Optional: true},
	{Name: llm.ExcludeInputInOutput, Type: tensor.Bool, Shape: one, Optional: true},
	{Name: llm.ReturnFinishReason, Type: tensor.Bool, Shape: one, Optional: true},
	{Name: llm.ReturnCumulativeLogprob, Type: tensor.Bool, Shape: one, Optional: true},
	{Name: llm.ReturnLogprobs, Type: tensor.Bool, Shape: one, Optional: true},
	{Name: llm.ReturnNumInputTokens, Type: tensor.Bool, Shape: one, Optional: true},
	{Name: llm.ReturnNumOutputTokens, Type: tensor.Bool, Shape: one, Optional: true},
	{Name: llm.EmbeddingRequest, Type: tensor.Bytes, Shape: one, Optional: true},
	{Name: llm.InputIDs, Type: tensor.Int32, Shape: many, Optional: true},
	{Name: llm.AddSpecialTokens, Type: tensor.Bool, Shape: one, Optional: true},
	{Name: llm.ReturnNumCachedTokens, Type: tensor.Bool, Shape: one, Optional: true},
}

// An output indexes outputs.
type output int

const (
	textOutput output = iota
	finishReason
	cumulativeLogprob
	logprobs
	numInputTokens
	numOutputTokens
	numCachedTokens
	outputCount
)

var outputs = []config.TensorSpec{
	textOutput:        {Name: llm.TextOutput, Type: tensor.Bytes, Shape: many},
	finishReason:      {Name: llm.FinishReason, Type: tensor.Bytes, Shape: many},
	cumulativeLogprob: {Name: llm.CumulativeLogprob, Type: tensor.FP32, Shape: many},
	logprobs:          {Name: llm.Logprobs, Type: tensor.Bytes, Shape: many},
	numInputTokens:    {Name: llm.NumInputTokens, Type: tensor.Uint32, Shape: one},
	numOutputTokens:   {Name: llm.NumOutputTokens, Type: tensor.Uint32, Shape: many},
	numCachedTokens:   {Name: llm.NumCachedTokens, Type: tensor.Uint32, Shape: one},
}

// switches are the inputs that turn each output on. The text needs none.
var switches = [outputCount]string{
	finishReason:      llm.ReturnFinishReason,
	cumulativeLogprob: llm.ReturnCumulativeLogprob,
	logprobs:          llm.ReturnLogprobs,
	numInputTokens:    llm.ReturnNumInputTokens,
	numOutputTokens:   llm.ReturnNumOutputTokens,
	numCachedTokens:   llm.ReturnNumCachedTokens,
}
