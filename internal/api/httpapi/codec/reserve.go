package codec

import (
	"neso/internal/infer"
	"neso/internal/memory"
	"neso/internal/tensor"
)

// Reserve makes room for a large response in JSON, or fails if the server has none.
// A small request can have a model give a very large answer.
func Reserve(dst []byte, response *infer.Response) ([]byte, error) {
	return reserve(dst, response, sizeInJSON)
}

func sizeInJSON(t *tensor.Tensor) int { return len(t.Data) * growthInJSON(t.Type) }

func reserve(dst []byte, response *infer.Response, sizeOf func(*tensor.Tensor) int) ([]byte, error) {
	const roomForHeaders = 64 << 10
	size := 0
	for i := range response.Outputs {
		size += sizeOf(&response.Outputs[i])
	}
	if size < memory.Large {
		return dst, nil
	}
	dst, err := memory.Process.Grow(dst, size+roomForHeaders)
	if err != nil {
		return dst, infer.Errorf(infer.Unavailable, "the reply is too large: %w; ask for fewer outputs or for binary ones, or send smaller inputs", err)
	}
	return dst, nil
}

// growthInJSON is the most characters for each byte, but for text that is mostly escapes.
func growthInJSON(kind tensor.DataType) int {
	switch kind {
	case tensor.Bytes:
		return 2
	case tensor.FP16, tensor.BF16:
		return 12
	case tensor.FP32, tensor.Bool, tensor.Int8, tensor.Uint8:
		return 6
	default:
		return 4
	}
}
