package cache

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"

	"neso/internal/infer"
)

// An Identity is equal for two models that give the same answers.
type Identity struct {
	Digest [sha256.Size]byte
	// Swaps counts the changes to an ensemble's members. It is no part of a key: it
	// shows a member that went and came back while a request ran.
	Swaps uint64
}

// A key stands for a request to one model.
type key [sha256.Size]byte

// keyOf hashes an admitted request, whose inputs are on the host and in the
// configuration's order. Each part follows its length, so that no two requests read alike.
func keyOf(build string, model Identity, r *infer.Request) (k key) {
	hash := sha256.New()
	b := appendText(make([]byte, 0, 256), build)
	b = append(b, model.Digest[:]...)

	b = appendCount(b, len(r.Inputs))
	for i := range r.Inputs {
		input := &r.Inputs[i]
		b = appendCount(appendCount(appendText(b, input.Name), int(input.Type)), len(input.Shape))
		for _, dim := range input.Shape {
			b = binary.AppendVarint(b, dim)
		}
		b = appendCount(b, len(input.Data))
		hash.Write(b)
		hash.Write(input.Data)
		b = b[:0]
	}

	// The engine orders and classifies the outputs afterwards.
	b = appendCount(b, len(r.Outputs))
	for _, output := range sorted(r.Outputs, func(a, b infer.RequestedOutput) int { return strings.Compare(a.Name, b.Name) }) {
		b = appendText(b, output.Name)
	}
	// An ensemble's headers are not yet among its parameters.
	hash.Write(appendParameters(appendParameters(b, r.Parameters), r.Headers))
	hash.Sum(k[:0])
	return k
}

// sorted leaves the caller's slice alone.
func sorted[T any](items []T, compare func(a, b T) int) []T {
	if !slices.IsSortedFunc(items, compare) {
		items = slices.Clone(items)
		slices.SortStableFunc(items, compare)
	}
	return items
}

func appendCount(b []byte, count int) []byte { return binary.AppendUvarint(b, uint64(count)) }

func appendText(b []byte, text string) []byte { return append(appendCount(b, len(text)), text...) }

func appendParameters(b []byte, parameters infer.Parameters) []byte {
	b = appendCount(b, len(parameters))
	for _, p := range sorted(parameters, func(a, b infer.Parameter) int { return strings.Compare(a.Key, b.Key) }) {
		b = appendValue(appendText(b, p.Key), p.Value)
	}
	return b
}

func appendValue(b []byte, value any) []byte {
	switch v := value.(type) {
	case string:
		return appendText(append(b, 's'), v)
	case float64:
		return binary.AppendUvarint(append(b, 'f'), math.Float64bits(v))
	default:
		return appendText(append(b, '*'), fmt.Sprintf("%T %v", v, v))
	}
}
