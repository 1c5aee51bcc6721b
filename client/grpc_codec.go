package client

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// A codec writes and reads inferences by hand, with one copy of each tensor. The field numbers
// are those of grpc_service.proto.
type codec struct{}

func (codec) Name() string { return "proto" }

func (codec) Marshal(v any) (mem.BufferSlice, error) {
	if call, ok := v.(*inferCall); ok {
		return call.encode(), nil
	}
	wire, err := proto.Marshal(v.(proto.Message))
	return mem.BufferSlice{mem.SliceBuffer(wire)}, err
}

func (codec) Unmarshal(data mem.BufferSlice, v any) error {
	if reply, ok := v.(*inferReply); ok {
		reply.broken = reply.decode(data)
		return nil
	}
	return proto.Unmarshal(data.Materialize(), v.(proto.Message))
}

// An inferCall is a ModelInferRequest.
type inferCall struct {
	*Request
	parameters []parameter
}

// encode copies the inputs, as gRPC may read a message after the call that sent it has returned.
func (c *inferCall) encode() mem.BufferSlice {
	var headRoom, partRoom, shapeRoom [256]byte
	head := appendField(appendField(appendField(headRoom[:0], 1, c.Model), 2, c.Version), 3, c.ID)
	for _, p := range c.parameters {
		head = appendParameter(head, 4, p)
	}
	size := 0
	for i := range c.Inputs {
		t, shape := &c.Inputs[i], shapeRoom[:0]
		for _, dimension := range t.Shape {
			shape = protowire.AppendVarint(shape, uint64(dimension))
		}
		head = appendField(head, 5, appendField(appendField(appendField(partRoom[:0], 1, t.Name), 2, t.Type), 3, shape))
		size += 1 + protowire.SizeBytes(len(t.Data))
	}
	for _, output := range c.Outputs {
		part := appendField(partRoom[:0], 1, output.Name)
		if output.Classes > 0 {
			part = appendParameter(part, 2, parameter{"classification", int64(output.Classes)})
		}
		head = appendField(head, 6, part)
	}
	fill := func(wire []byte) []byte {
		wire = append(wire, head...)
		for i := range c.Inputs {
			wire = appendField(wire, 7, c.Inputs[i].Data)
		}
		return wire
	}
	if size += len(head); mem.IsBelowBufferPoolingThreshold(size) {
		return mem.BufferSlice{mem.SliceBuffer(fill(make([]byte, 0, size)))}
	}
	pooled := mem.DefaultBufferPool().Get(size)
	fill((*pooled)[:0])
	return mem.BufferSlice{mem.NewBuffer(pooled, mem.DefaultBufferPool())}
}

func appendField[S ~string | []byte](b []byte, number protowire.Number, content S) []byte {
	return append(protowire.AppendVarint(protowire.AppendTag(b, number, protowire.BytesType), uint64(len(content))), content...)
}

// appendParameter appends an entry of a map of InferParameter.
func appendParameter(b []byte, number protowire.Number, p parameter) []byte {
	var valueRoom, entryRoom [96]byte
	value := valueRoom[:0]
	switch v := p.value.(type) {
	case bool:
		value = protowire.AppendVarint(protowire.AppendTag(value, 1, protowire.VarintType), protowire.EncodeBool(v))
	case int64:
		value = protowire.AppendVarint(protowire.AppendTag(value, 2, protowire.VarintType), uint64(v))
	case string:
		value = appendField(value, 3, v)
	case float64:
		value = protowire.AppendFixed64(protowire.AppendTag(value, 4, protowire.Fixed64Type), math.Float64bits(v))
	case uint64:
		value = protowire.AppendVarint(protowire.AppendTag(value, 5, protowire.VarintType), v)
	}
	return appendField(b, number, appendField(appendField(entryRoom[:0], 1, p.key), 2, value))
}

// An inferReply is a ModelInferResponse, or if streamed a ModelStreamInferResponse.
type inferReply struct {
	Response
	streamed bool
	failure  string // the server's, of one request on a stream
	flagged  bool   // it said whether it is final
	broken   error  // why it could not be read
}

func (r *inferReply) decode(data mem.BufferSlice) error {
	// The last output ends the message, so aligning the end spares Values a copy of it.
	// Earlier ones may be out of line.
	size := data.Len()
	wire := aligned(size, size)
	data.CopyTo(wire)
	if !r.streamed {
		return r.decodeResponse(wire)
	}
	return eachField(wire, func(f field) error {
		switch f.number {
		case 1:
			r.failure = string(f.content)
		case 2:
			return r.decodeResponse(f.content)
		}
		return nil
	})
}

func (r *inferReply) decodeResponse(wire []byte) error {
	contents := make([][]byte, 0, 8)
	err := eachField(wire, func(f field) error {
		switch f.number {
		case 1:
			r.Model = string(f.content)
		case 2:
			r.Version = string(f.content)
		case 3:
			r.ID = string(f.content)
		case 4:
			return r.decodeParameter(f.content)
		case 5:
			output, err := decodeOutput(f.content)
			r.Outputs = append(r.Outputs, output)
			return err
		case 6:
			contents = append(contents, f.content)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if len(contents) != len(r.Outputs) {
		return fmt.Errorf("it has %d outputs, and raw contents for %d", len(r.Outputs), len(contents))
	}
	for i, content := range contents {
		r.Outputs[i].Data = content
	}
	return r.check()
}

func decodeOutput(wire []byte) (t Tensor, err error) {
	err = eachField(wire, func(f field) error {
		switch {
		case f.number == 1:
			t.Name = string(f.content)
		case f.number == 2:
			t.Type = DataType(f.content)
		case f.number == 3 && f.kind == protowire.VarintType:
			t.Shape = append(t.Shape, int64(f.bits))
		case f.number == 3:
			t.Shape = slices.Grow(t.Shape, min(len(f.content), 8))
			for packed := f.content; len(packed) > 0; {
				dimension, n := protowire.ConsumeVarint(packed)
				if n < 0 {
					return errors.New("a shape is cut short")
				}
				t.Shape, packed = append(t.Shape, int64(dimension)), packed[n:]
			}
		}
		return nil
	})
	return t, err
}

func (r *inferReply) decodeParameter(entry []byte) error {
	var key []byte
	var value any
	err := eachField(entry, func(f field) error {
		if f.number == 1 {
			key = f.content
		}
		if f.number != 2 {
			return nil
		}
		return eachField(f.content, func(choice field) error {
			switch choice.number {
			case 1:
				value = choice.bits != 0
			case 2:
				value = int64(choice.bits)
			case 3:
				value = string(choice.content)
			case 4:
				value = math.Float64frombits(choice.bits)
			case 5:
				value = choice.bits
			}
			return nil
		})
	})
	if string(key) == "triton_final_response" {
		r.Final, r.flagged = value == true && r.streamed, true
	} else {
		r.setParameter(string(key), value)
	}
	return err
}

type field struct {
	number  protowire.Number
	kind    protowire.Type
	content []byte // if it has a length
	bits    uint64 // if it is a number
}

func eachField(wire []byte, visit func(field) error) error {
	for len(wire) > 0 {
		number, kind, size := protowire.ConsumeField(wire)
		if size < 0 {
			return protowire.ParseError(size)
		}
		_, _, tagSize := protowire.ConsumeTag(wire)
		f, value := field{number: number, kind: kind}, wire[tagSize:size:size]
		switch kind {
		case protowire.BytesType:
			f.content, _ = protowire.ConsumeBytes(value)
		case protowire.VarintType:
			f.bits, _ = protowire.ConsumeVarint(value)
		case protowire.Fixed64Type:
			f.bits = binary.LittleEndian.Uint64(value)
		}
		if err := visit(f); err != nil {
			return err
		}
		wire = wire[size:]
	}
	return nil
}
