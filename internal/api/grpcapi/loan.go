package grpcapi

import (
	"bytes"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"neso/internal/infer"
	"neso/internal/memory"
	"neso/internal/overload"
	"neso/internal/pb"
	"neso/internal/tensor"
)

// loanPiece is the least reply that is lent, and the unit in which its reading shows.
const loanPiece = 256 << 10

// A loan is a large reply that gRPC writes from the outputs' own memory. It is the pool
// of its pieces, so it learns as each is written, and it releases the outputs after the last.
type loan struct {
	pieces   mem.BufferSlice
	out      atomic.Int64
	written  *atomic.Uint64
	repay    func() // may be called twice, and does not refer to the loan
	returned chan struct{}
}

func outputSize(response *infer.Response) (size int) {
	for i := range response.Outputs {
		size += len(response.Outputs[i].Data)
	}
	return size
}

// lend takes over the outputs of response, which out describes. It must then be sent.
// It takes over inputs too, if that is not nil, as an output may be an input's own bytes.
// written counts the pieces as they go.
func (s *Server) lend(out *pb.ModelInferResponse, response *infer.Response, inputs *overload.Hold, onStream bool, written *atomic.Uint64) (*loan, error) {
	const inferResponse, rawOutputContents protowire.Number = 2, 6
	if s.compresses {
		if err := memory.Process.Check(int64(outputSize(response))); err != nil {
			return nil, statusOf(inModel(out.ModelName, infer.Errorf(infer.Unavailable, "the reply is too large to compress: %w; ask for fewer outputs, or send smaller inputs", err)))
		}
	}
	var head []byte
	if onStream {
		head = protowire.AppendVarint(protowire.AppendTag(nil, inferResponse, protowire.BytesType), uint64(proto.Size(out)))
	}
	raw := out.RawOutputContents
	out.RawOutputContents = nil
	head, err := proto.MarshalOptions{}.MarshalAppend(head, out)
	if err != nil {
		return nil, statusOf(err)
	}

	outputs, size, returned := response.Outputs, outputSize(response), make(chan struct{})
	response.Outputs = nil
	var held overload.Hold
	if inputs != nil {
		held, *inputs = *inputs, overload.Hold{}
	}
	s.limits.Charge(size)
	l := &loan{pieces: mem.BufferSlice{mem.SliceBuffer(head)}, written: written, returned: returned}
	l.repay = sync.OnceFunc(func() {
		tensor.ReleaseAll(outputs)
		held.Release()
		s.limits.Charge(-size)
		close(returned)
	})
	l.out.Store(1) // send's own
	for _, data := range raw {
		prefix := protowire.AppendVarint(protowire.AppendTag(nil, rawOutputContents, protowire.BytesType), uint64(len(data)))
		l.pieces = append(l.pieces, mem.SliceBuffer(prefix))
		for piece := range slices.Chunk(data, loanPiece) {
			if mem.IsBelowBufferPoolingThreshold(len(piece)) { // gRPC would not give it back
				l.pieces = append(l.pieces, mem.SliceBuffer(bytes.Clone(piece)))
				continue
			}
			l.out.Add(1)
			l.pieces = append(l.pieces, mem.NewBuffer(&piece, l))
		}
	}
	return l, nil
}

// Get is there for mem.BufferPool. gRPC asks nothing of a buffer's pool but Put.
func (l *loan) Get(size int) *[]byte { return new(make([]byte, size)) }

// Put implements mem.BufferPool.
func (l *loan) Put(*[]byte) {
	l.written.Add(1)
	if l.out.Add(-1) == 0 {
		l.repay()
	}
}

// send returns once the reply is written or the call has ended.
func (l *loan) send(rpc grpc.ServerStream) error {
	err := rpc.SendMsg(l)
	l.pieces = nil
	l.Put(nil)
	if err == nil {
		select {
		case <-l.returned:
			return nil
		case <-rpc.Context().Done():
		}
	}
	// gRPC may be writing still, and if the connection is lost it drops its buffers
	// without a word. Only the collector can tell when they are out of its reach.
	runtime.AddCleanup(l, func(repay func()) { repay() }, l.repay)
	collectUnless(l.returned)
	return err
}

// collecting is set while a collection runs for lost replies.
var collecting atomic.Bool

// collectUnless hastens the collector, which does not feel a runtime's memory.
func collectUnless(returned <-chan struct{}) {
	time.AfterFunc(time.Second, func() {
		select {
		case <-returned:
		default:
			if !collecting.Swap(true) {
				runtime.GC()
				collecting.Store(false)
			}
		}
	})
}
