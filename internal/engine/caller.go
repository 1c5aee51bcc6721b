package engine

import (
	"slices"

	"neso/internal/infer"
	"neso/internal/lifecycle"
)

func isEnsemble(v *lifecycle.Version) bool { return v.Config.GetEnsembleScheduling() != nil }

// addHeaders makes r's forwarded headers parameters. A header wins over the body, as it may be
// a gateway's word on who the caller is. An ensemble hands them to its steps as they are, and
// a built-in language model gets none, since it takes every parameter for a sampling parameter.
func addHeaders(r *infer.Request, v *lifecycle.Version) {
	if backend := v.Config.GetBackend(); isEnsemble(v) || backend == "llamacpp" || backend == "vllm" || backend == "tensorrtllm" {
		return
	}
	names := make(map[string]bool, len(r.Headers))
	for _, header := range r.Headers {
		names[header.Key] = true
	}
	own := slices.DeleteFunc(slices.Clone(r.Parameters), func(p infer.Parameter) bool { return names[p.Key] })
	r.Parameters, r.Headers = slices.Concat(own, r.Headers), nil
}
