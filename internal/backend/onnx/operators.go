package onnx

// random are the operators whose outputs differ from one session to the next.
var random = []string{"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}

// slowUnpacked are the operators that run tens of times slower without packed weights.
var slowUnpacked = []string{"MatMulNBits", "QMoE"}

// firstUsed returns the first of the candidates that a model uses, or "".
func firstUsed(operators map[string]int, candidates []string) string {
	for _, operator := range candidates {
		if operators[operator] > 0 {
			return operator
		}
	}
	return ""
}
