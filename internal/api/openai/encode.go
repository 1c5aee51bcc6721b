package openai

import "strconv"

// appendList appends a JSON list of items.
func appendList[T any](dst []byte, items []T, appendItem func(dst []byte, index int, item T) []byte) []byte {
	dst = append(dst, '[')
	for i, item := range items {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendItem(dst, i, item)
	}
	return append(dst, ']')
}

// appendFloat appends a finite number, as one that was read from JSON is.
func appendFloat(dst []byte, number float32) []byte {
	return strconv.AppendFloat(dst, float64(number), 'g', -1, 32)
}
