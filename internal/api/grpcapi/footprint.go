package grpcapi

import (
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"neso/internal/api"
	"neso/internal/infer"
)

// What a decoded value takes beyond its own text, roughly.
const (
	messageSize = 128
	sliceSize   = 24
)

// checkFootprint refuses a message that would take far more memory decoded than
// as sent: two bytes make an empty input, or a whole slice. It allocates nothing,
// and steps over tensors' bytes. A malformed message is left to the decoder.
func checkFootprint(wire []byte, message proto.Message, limit int) error {
	if len(wire) <= 2*api.MaxListed {
		return nil // too short to hold a list that is too long
	}
	f := footprint{limit: limit, exact: len(wire) > limit/messageSize}
	return f.add(wire, message.ProtoReflect().Descriptor())
}

type footprint struct {
	size, limit int
	// exact is off if the message is too short to pass the limit, whatever it holds.
	exact bool
}

func (f *footprint) add(wire []byte, message protoreflect.MessageDescriptor) error {
	// A tensor's elements are bounded by their size alone.
	elements := message.Name() == "InferTensorContents"
	if elements && !f.exact {
		return nil
	}
	var counts [8]int // by the field's index; no request has a list further down
	for value := range wireFields(wire) {
		field := message.Fields().ByNumber(value.number)
		if field == nil {
			continue
		}
		size, listed := decodedSize(field, value)
		if listed && !elements && field.Index() < len(counts) {
			if counts[field.Index()]++; counts[field.Index()] > api.MaxListed {
				return infer.Invalidf("the request has more than %d %s", api.MaxListed, field.Name())
			}
		}
		if f.size += size; f.size > f.limit {
			return infer.Invalidf("the request, once decoded, is larger than the limit of %d bytes; send less at once, use raw_input_contents, or raise --grpc-max-input-size", f.limit)
		}
		if inner := field.Message(); inner != nil {
			if err := f.add(value.content, inner); err != nil {
				return err
			}
		}
	}
	return nil
}

// decodedSize also reports whether the value is one item of a list or a map.
func decodedSize(field protoreflect.FieldDescriptor, value wireField) (size int, listed bool) {
	repeated := field.Cardinality() == protoreflect.Repeated
	switch kind := field.Kind(); {
	case kind == protoreflect.MessageKind:
		return messageSize, repeated
	case !repeated:
		return 0, false
	case kind == protoreflect.BytesKind || kind == protoreflect.StringKind:
		return sliceSize, true
	case !value.delimited:
		return 8, true
	case kind == protoreflect.Int64Kind || kind == protoreflect.Uint64Kind:
		return 8 * countVarints(value.content), false
	case kind == protoreflect.Int32Kind || kind == protoreflect.Uint32Kind:
		return 4 * countVarints(value.content), false
	default:
		return len(value.content), false
	}
}

func countVarints(packed []byte) (count int) {
	for _, b := range packed {
		count += int(^b >> 7)
	}
	return count
}

type wireField struct {
	number    protowire.Number
	delimited bool
	content   []byte // if delimited
}

// wireFields yields a message's fields, as far as they are well formed.
func wireFields(wire []byte) iter.Seq[wireField] {
	return func(yield func(wireField) bool) {
		for len(wire) > 0 {
			number, kind, tagSize := protowire.ConsumeTag(wire)
			if tagSize < 0 {
				return
			}
			f := wireField{number: number, delimited: kind == protowire.BytesType}
			var size int
			if f.delimited {
				f.content, size = protowire.ConsumeBytes(wire[tagSize:])
			} else {
				size = protowire.ConsumeFieldValue(number, kind, wire[tagSize:])
			}
			if size < 0 || !yield(f) {
				return
			}
			wire = wire[tagSize+size:]
		}
	}
}
