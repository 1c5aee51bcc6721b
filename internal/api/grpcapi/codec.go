package grpcapi

import (
	"sync/atomic"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"neso/internal/infer"
	"neso/internal/pb"
)

// A codec is gRPC's protobuf codec, except that it sizes a request up before
// decoding it, and knows whether large replies are still on their way out.
type codec struct {
	limit  int
	unsent countingPool
}

func (*codec) Name() string { return "proto" }

func (c *codec) Marshal(v any) (mem.BufferSlice, error) {
	if lent, ok := v.(*loan); ok {
		return lent.pieces, nil
	}
	message := v.(proto.Message)
	size, options := proto.Size(message), proto.MarshalOptions{UseCachedSize: true}
	if mem.IsBelowBufferPoolingThreshold(size) {
		wire, err := options.Marshal(message)
		return mem.BufferSlice{mem.SliceBuffer(wire)}, err
	}
	wire := c.unsent.Get(size)
	if _, err := options.MarshalAppend((*wire)[:0], message); err != nil {
		c.unsent.Put(wire)
		return nil, err
	}
	return mem.BufferSlice{mem.NewBuffer(wire, &c.unsent)}, nil
}

func (c *codec) Unmarshal(data mem.BufferSlice, v any) error {
	buffer := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer buffer.Free()
	wire, message := buffer.ReadOnlyData(), v.(proto.Message)
	err := checkFootprint(wire, message, c.limit)
	if err == nil {
		return proto.Unmarshal(wire, message)
	}
	if request, ok := v.(*inferMessage); ok {
		request.refuse(wire, err)
		return nil
	}
	return err
}

// A countingPool knows how many of its buffers are out. gRPC returns a reply's
// once it has written it.
type countingPool struct{ count atomic.Int64 }

func (p *countingPool) Get(size int) *[]byte {
	p.count.Add(1)
	return mem.DefaultBufferPool().Get(size)
}

func (p *countingPool) Put(buffer *[]byte) {
	p.count.Add(-1)
	mem.DefaultBufferPool().Put(buffer)
}

// An inferMessage is a request as received. It carries the codec's refusal, which
// as the codec's own error would be INTERNAL, and would end a stream.
type inferMessage struct {
	pb.ModelInferRequest
	intake
	refusal error
}

// refuse keeps just enough of a request to answer it.
func (m *inferMessage) refuse(wire []byte, cause error) {
	const modelName, id protowire.Number = 1, 3
	var name, requestID []byte
	for f := range wireFields(wire) {
		switch {
		case f.delimited && f.number == modelName:
			name = f.content
		case f.delimited && f.number == id:
			requestID = f.content
		}
	}
	m.Id, m.refusal = validText(string(requestID)), inModel(string(name), cause)
}

// decode also has the limits admit the request.
func (m *inferMessage) decode(r *infer.Request) error {
	if m.refusal != nil {
		return m.refusal
	}
	if err := decodeRequest(r, &m.ModelInferRequest); err != nil {
		return err
	}
	if len(m.RawInputContents) == 0 {
		for i := range r.Inputs {
			m.hold.Add(2 * len(r.Inputs[i].Data)) // as the message's values, and as a tensor
		}
	}
	if err := m.hold.Admit(r.Sequence); err != nil {
		return inModel(r.Model, err)
	}
	return nil
}
