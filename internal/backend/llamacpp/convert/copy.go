package convert

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"math"

	"github.com/x448/float16"

	"neso/internal/backend/llamacpp/gguf"
)

const chunkSize = 1 << 20

// copyTensor writes a tensor's data, either as it is stored or widened to F32. With a headWidth
// it also interleaves the rows of each head.
func copyTensor(w io.Writer, from *stored, to gguf.Type, headWidth int) error {
	size := from.data.Size()
	step := min(size, chunkSize)
	if headWidth > 0 {
		step = size / from.Shape[0] * int64(headWidth)
	}
	buffer := make([]byte, step)
	var interleaved []byte
	for offset := int64(0); offset < size; offset += step {
		chunk := buffer[:min(step, size-offset)]
		if err := from.read(chunk, offset); err != nil {
			return err
		}
		if headWidth > 0 {
			interleaved = interleave(interleaved[:0], chunk, headWidth)
			chunk = interleaved
		}
		if storedType := storedTypes[from.Type]; storedType != to {
			chunk = widen(chunk, storedType)
		}
		if _, err := w.Write(chunk); err != nil {
			return err
		}
	}
	return nil
}

// interleave appends the rows of a head, one from each half in turn. transformers rotates
// feature i with feature i + rows/2, and llama.cpp's LLaMA rotates neighbours.
func interleave(out, head []byte, rows int) []byte {
	row, half := len(head)/rows, len(head)/2
	for at := 0; at < half; at += row {
		out = append(out, head[at:at+row]...)
		out = append(out, head[half+at:half+at+row]...)
	}
	return out
}

// widen turns F16 or BF16 into F32.
func widen(data []byte, from gguf.Type) []byte {
	out := make([]byte, 0, 2*len(data))
	for at := 0; at < len(data); at += 2 {
		narrow := binary.LittleEndian.Uint16(data[at:])
		wide := uint32(narrow) << 16
		if from == gguf.F16 {
			wide = math.Float32bits(float16.Frombits(narrow).Float32())
		}
		out = binary.LittleEndian.AppendUint32(out, wide)
	}
	return out
}

func sameData(ctx context.Context, a, b *stored) (bool, error) {
	size := a.data.Size()
	if a.Type != b.Type || size != b.data.Size() {
		return false, nil
	}
	left, right := make([]byte, chunkSize), make([]byte, chunkSize)
	for offset := int64(0); offset < size && ctx.Err() == nil; offset += chunkSize {
		n := min(chunkSize, size-offset)
		if err := a.read(left[:n], offset); err != nil {
			return false, err
		}
		if err := b.read(right[:n], offset); err != nil || !bytes.Equal(left[:n], right[:n]) {
			return false, err
		}
	}
	return true, ctx.Err()
}
