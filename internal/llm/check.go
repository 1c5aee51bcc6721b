package llm

import (
	"fmt"
	"slices"

	"neso/internal/infer"
)

// Limits on a Sampling, which bound what one request can cost.
const (
	MostChoices  = 128
	MostLogprobs = 20
	mostStops    = 256
	longestStop  = 1024
)

const structureKeys = "json, json_object, choice, regex and grammar"

// Check reports the first parameter that is out of its range. Token ids are left to the
// model, which knows its vocabulary.
func (s *Sampling) Check() error {
	var err error
	need := func(ok bool, key string, value any, expected string) {
		if !ok && err == nil {
			err = infer.Invalidf("sampling parameter '%s' is %v; expected %s", key, value, expected)
		}
	}
	need(s.N >= 1 && s.N <= MostChoices, "n", s.N, fmt.Sprint("1 to ", MostChoices))
	need(s.MinTokens >= 0, "min_tokens", s.MinTokens, "at least 0")
	if s.MaxTokens != nil {
		need(*s.MaxTokens >= 1, "max_tokens", *s.MaxTokens, "at least 1, or null for as many as fit")
		need(s.MinTokens <= *s.MaxTokens, "min_tokens", s.MinTokens, fmt.Sprint("at most max_tokens, which is ", *s.MaxTokens))
	}
	need(s.Temperature >= 0, "temperature", s.Temperature, "at least 0")
	need(s.TopP > 0 && s.TopP <= 1, "top_p", s.TopP, "more than 0 and at most 1")
	need(s.TopK >= -1, "top_k", s.TopK, "at least 1, or 0 for all")
	need(s.MinP >= 0 && s.MinP <= 1, "min_p", s.MinP, "0 to 1")
	need(s.PresencePenalty >= -2 && s.PresencePenalty <= 2, "presence_penalty", s.PresencePenalty, "-2 to 2")
	need(s.FrequencyPenalty >= -2 && s.FrequencyPenalty <= 2, "frequency_penalty", s.FrequencyPenalty, "-2 to 2")
	need(s.RepetitionPenalty > 0, "repetition_penalty", s.RepetitionPenalty, "more than 0, and 1 for none")
	if s.Logprobs != nil {
		need(*s.Logprobs >= 0 && *s.Logprobs <= MostLogprobs, "logprobs", *s.Logprobs, fmt.Sprint("0 to ", MostLogprobs))
	}
	for token, bias := range s.LogitBias {
		if bias < -100 || bias > 100 {
			need(false, "logit_bias", fmt.Sprint(bias, " for token ", token), "-100 to 100")
		}
	}
	switch {
	case err != nil:
		return err
	case len(s.Stop) > mostStops || slices.ContainsFunc(s.Stop, func(stop string) bool { return stop == "" || len(stop) > longestStop }):
		return infer.Invalidf("sampling parameter 'stop' takes up to %d strings, each of 1 to %d bytes", mostStops, longestStop)
	case s.Structure != nil && s.Structure.kinds() != 1:
		return infer.Invalidf("sampling parameter 'structured_outputs' sets %d of %s; set exactly one", s.Structure.kinds(), structureKeys)
	}
	return nil
}

func (s *Structure) kinds() (count int) {
	for _, set := range []bool{len(s.JSON) > 0, s.JSONObject, len(s.Choice) > 0, s.Regex != "", s.Grammar != ""} {
		if set {
			count++
		}
	}
	return count
}
