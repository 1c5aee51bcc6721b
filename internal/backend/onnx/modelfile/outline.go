// Package modelfile reads and rewrites ONNX files, without the runtime.
package modelfile

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"os"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"neso/internal/pb/onnxpb"
)

// ErrMalformed says that a file is not a whole ONNX model.
var ErrMalformed = errors.New("it is not an ONNX model, or it is cut short")

// A filter says what to do with the length-delimited fields of a message: a nil
// entry drops the field unless it is small, and any other entry filters it in turn.
type filter map[protowire.Number]filter

// withoutWeights drops the elements of initializers and constants, in subgraphs too.
var withoutWeights = func() filter {
	tensor := filter{4: nil, 5: nil, 6: nil, 7: nil, 9: nil, 10: nil, 11: nil}
	graph := filter{5: tensor}
	attribute := filter{5: tensor, 6: graph}
	graph[1] = filter{5: attribute}
	return filter{7: graph}
}()

// Fields of a tensor.
const (
	rawDataField      = 9
	omittedBytesField = 1000
)

// maxKept is the size up to which elements are kept, which is enough for shapes and divisors.
const maxKept = 128

// maxDepth is above the nesting of messages that the runtime accepts.
const maxDepth = 200

// ReadOutline returns a model without the elements of all but its smallest tensors. It
// skips over them, so it takes about as long for gigabytes as for kilobytes.
func ReadOutline(path string) (*onnxpb.Model, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	reader := &skipReader{file: file, buffer: bufio.NewReader(file)}
	outline, err := reader.copyMessage(nil, info.Size(), withoutWeights)
	if err != nil {
		return nil, err
	}
	model := &onnxpb.Model{}
	if proto.Unmarshal(outline, model) != nil || model.GetGraph() == nil {
		return nil, ErrMalformed
	}
	return model, nil
}

type skipReader struct {
	file   *os.File
	buffer *bufio.Reader
	offset int64
	depth  int
}

// copyMessage appends the fields that lie before the file offset end.
func (r *skipReader) copyMessage(out []byte, end int64, keep filter) ([]byte, error) {
	if r.depth++; r.depth > maxDepth {
		return nil, ErrMalformed
	}
	defer func() { r.depth-- }()
	for r.offset < end {
		tag, err := binary.ReadUvarint(r)
		if err != nil {
			return nil, ErrMalformed
		}
		if out, err = r.copyField(out, tag, end, keep); err != nil {
			return nil, err
		}
	}
	if r.offset != end {
		return nil, ErrMalformed
	}
	return out, nil
}

func (r *skipReader) copyField(out []byte, tag uint64, end int64, keep filter) ([]byte, error) {
	number, wireType := protowire.DecodeTag(tag)
	if !number.IsValid() {
		// Zeros would otherwise be copied to the end, as a field 0 in every two bytes.
		return nil, ErrMalformed
	}
	switch wireType {
	case protowire.Fixed32Type:
		return r.copyBytes(protowire.AppendVarint(out, tag), 4)
	case protowire.Fixed64Type:
		return r.copyBytes(protowire.AppendVarint(out, tag), 8)
	case protowire.VarintType, protowire.BytesType:
	default:
		return nil, ErrMalformed
	}

	value, err := binary.ReadUvarint(r)
	if err != nil || wireType == protowire.BytesType && value > uint64(max(0, end-r.offset)) {
		return nil, ErrMalformed
	}
	inner, filtered := keep[number]
	switch length := int64(value); {
	case number == omittedBytesField:
		return nil, ErrMalformed
	case wireType == protowire.VarintType:
		return protowire.AppendVarint(protowire.AppendVarint(out, tag), value), nil
	case !filtered, inner == nil && length <= maxKept:
		return r.copyBytes(protowire.AppendVarint(protowire.AppendVarint(out, tag), value), length)
	case inner == nil:
		if number == rawDataField {
			out = protowire.AppendVarint(protowire.AppendTag(out, omittedBytesField, protowire.VarintType), value)
		}
		return out, r.skip(length)
	default:
		message, err := r.copyMessage(nil, r.offset+length, inner)
		return protowire.AppendBytes(protowire.AppendVarint(out, tag), message), err
	}
}

func (r *skipReader) ReadByte() (byte, error) {
	r.offset++
	return r.buffer.ReadByte()
}

func (r *skipReader) copyBytes(out []byte, length int64) ([]byte, error) {
	if length > math.MaxInt32 { // the limit of a whole message
		return nil, ErrMalformed
	}
	r.offset += length
	start := len(out)
	out = append(out, make([]byte, length)...)
	if _, err := io.ReadFull(r.buffer, out[start:]); err != nil {
		return nil, ErrMalformed
	}
	return out, nil
}

func (r *skipReader) skip(length int64) error {
	r.offset += length
	if length <= int64(r.buffer.Buffered()) {
		_, err := r.buffer.Discard(int(length))
		return err
	}
	_, err := r.file.Seek(r.offset, io.SeekStart)
	r.buffer.Reset(r.file)
	return err
}
