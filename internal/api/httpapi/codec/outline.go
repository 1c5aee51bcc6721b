package codec

import (
	"io"
	"slices"

	"neso/internal/infer"
	"neso/internal/tensor"
)

const (
	// leastUnprinted is the size from which a numeric output's text is made as it is sent.
	leastUnprinted = 4 << 20
	// pieceSize is how much of an output is printed or passed on at a time.
	pieceSize = 32 << 10
)

// An Outline is a response without its large parts, which stay in the outputs until
// they are written. It is valid until the response is released.
type Outline struct {
	// JSON lacks the elements of the gaps' tensors.
	JSON []byte
	// Binary is the outputs that follow the JSON.
	Binary [][]byte
	gaps   []gap
}

type gap struct {
	at     int
	tensor *tensor.Tensor
}

// unprinted reports whether t's text is to be left out of an outline. Strings are not: one
// that JSON cannot carry must be found before the status is sent.
func unprinted(t *tensor.Tensor) bool { return len(t.Data) >= leastUnprinted && t.Type.Size() > 0 }

// Large reports whether a response is better sent by its Outline than by AppendResponse.
func (d *Decoder) Large(response *infer.Response) bool {
	const leastBinary = 256 << 10
	for i := range response.Outputs {
		if t := &response.Outputs[i]; len(t.Data) > leastBinary && (unprinted(t) || d.wantsBinary(t.Name)) {
			return true
		}
	}
	return false
}

// Outline is AppendResponse without the copies. dst must be empty.
func (d *Decoder) Outline(dst []byte, r *infer.Request, response *infer.Response) (o Outline, err error) {
	for i := range response.Outputs {
		if t := &response.Outputs[i]; d.wantsBinary(t.Name) {
			o.Binary = append(o.Binary, t.Data)
		}
	}
	gaps := &o.gaps
	if len(o.Binary) > 0 {
		gaps = nil // a header must give the length of the JSON
	}
	o.JSON, err = reserve(dst, response, func(t *tensor.Tensor) int {
		if d.wantsBinary(t.Name) || gaps != nil && unprinted(t) {
			return 0
		}
		return sizeInJSON(t)
	})
	if err == nil {
		o.JSON, _, err = d.appendJSON(o.JSON, r, response, gaps)
	}
	return o, err
}

// Size is the length of the body, or -1 if that is not known until it is written.
func (o *Outline) Size() int {
	if len(o.gaps) > 0 {
		return -1
	}
	size := len(o.JSON)
	for _, data := range o.Binary {
		size += len(data)
	}
	return size
}

// Write writes the body.
func (o *Outline) Write(w io.Writer) error {
	var text []byte
	written := 0
	for _, g := range o.gaps {
		text = append(text[:0], o.JSON[written:g.at]...)
		written = g.at
		kind := g.tensor.Type
		for piece := range slices.Chunk(g.tensor.Data, pieceSize) {
			if _, err := w.Write(text); err != nil {
				return err
			}
			text = appendElements(text[:0], kind, piece)
		}
		if _, err := w.Write(text[:len(text)-1]); err != nil { // without the last comma
			return err
		}
	}
	for _, part := range append([][]byte{o.JSON[written:]}, o.Binary...) {
		if _, err := w.Write(part); err != nil {
			return err
		}
	}
	return nil
}
