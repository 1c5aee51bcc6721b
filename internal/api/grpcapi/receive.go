package grpcapi

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"neso/internal/overload"
	"neso/internal/pb"
)

// A transportStream is what gRPC's RecvMsg reads from. RecvMsg itself takes in a whole
// message before anyone can count it, time it or refuse it, and decoding that makes two
// more copies. gRPC does not promise these methods, but every test here calls them.
type transportStream interface {
	ReadMessageHeader(header []byte) error
	Read(size int) (mem.BufferSlice, error)
	RecvCompress() string
	WriteStatus(*status.Status) error
}

var statusSlowSender = status.New(codes.ResourceExhausted, "the request arrived too slowly; send it faster, or raise --client-timeout")

// An intake is the state of receiving one message.
type intake struct {
	hold   overload.Hold
	header [5]byte // whether it is compressed, and its size
	probe  bool    // it is a health check
}

// limit bounds the message. A health check needs no key and is never refused for load, so it must be small.
func (in *intake) limit(s *Server) int {
	if in.probe {
		return min(s.codec.limit, overload.Small)
	}
	return s.codec.limit
}

// receiveOnly reads a unary call's request.
func (s *Server) receiveOnly(ctx context.Context, in *intake, message any) error {
	err := s.receive(ctx, in, message, true)
	if errors.Is(err, io.EOF) {
		return status.Error(codes.Internal, "expected a request message, got none")
	}
	return err
}

// receive reads the next message, and returns a status or io.EOF. A stream's inference
// request that finds no room carries its refusal, so that the stream goes on.
func (s *Server) receive(ctx context.Context, in *intake, message any, only bool) error {
	source := grpc.ServerTransportStreamFromContext(ctx).(transportStream)
	if err := source.ReadMessageHeader(in.header[:]); errors.Is(err, io.EOF) {
		return io.EOF
	} else if err != nil {
		return readError(err)
	}
	compressed, size := in.header[0] != 0, int(binary.BigEndian.Uint32(in.header[1:]))
	if size > in.limit(s) {
		return in.tooLarge(s, "message")
	}

	var err error
	if size <= overload.Small && !compressed {
		err = s.receiveSmall(source, &in.hold, message, size)
	} else {
		r := largeReader{server: s, source: source, intake: in, size: size, left: size}
		r.stall = time.AfterFunc(s.limits.ClientTimeout, func() {
			s.limits.TimedOut()
			_ = source.WriteStatus(statusSlowSender) // which ends the read
		})
		defer r.stall.Stop()
		err = r.receive(ctx, message, compressed, only)
	}
	if err != nil || !only {
		return err
	}
	switch err := source.ReadMessageHeader(in.header[:]); {
	case err == nil:
		return status.Error(codes.Internal, "expected one request message, got more")
	case errors.Is(err, io.EOF):
		return nil
	default:
		return readError(err)
	}
}

func (s *Server) receiveSmall(source transportStream, hold *overload.Hold, message any, size int) error {
	data, err := source.Read(size)
	if err != nil {
		return readError(err)
	}
	defer data.Free()
	hold.Add(size)
	return decodeError(s.codec.Unmarshal(data, message))
}

func (in *intake) tooLarge(s *Server, what string) error {
	if in.probe {
		return status.Errorf(codes.ResourceExhausted, "received %s larger than max (%d bytes) for a health check", what, in.limit(s))
	}
	return status.Errorf(codes.ResourceExhausted, "received %s larger than max (%d bytes); send less at once, or raise --grpc-max-input-size", what, s.codec.limit)
}

func readError(err error) error {
	if _, ok := status.FromError(err); ok {
		return err
	}
	return status.Errorf(codes.Internal, "cannot read the request: %v", err)
}

func decodeError(err error) error {
	if err == nil {
		return nil
	}
	return status.Errorf(codes.Internal, "failed to unmarshal the received message: %v", err)
}

// A largeReader gathers a message in one buffer as its frames arrive.
type largeReader struct {
	server *Server
	source transportStream
	*intake
	size, left int

	stall      *time.Timer
	sinceReset int
}

func (r *largeReader) receive(ctx context.Context, message any, compressed, only bool) error {
	data, err := r.next(overload.Small)
	if err != nil {
		return err
	}
	head := data.Materialize()
	data.Free()

	wire, refused, err := r.gather(head)
	if compressed && err == nil {
		if refused == nil {
			wire, refused, err = r.inflate(wire)
		}
		if refused != nil {
			head = r.inflateHead(head)
		}
	}
	request, inference := message.(*inferMessage)
	switch {
	case err != nil:
		return err
	case refused != nil && inference && !only:
		r.hold.Release()
		r.hold = r.server.limits.Hold()
		request.refuse(head, refused)
		return r.discard()
	case refused != nil:
		return refusal(ctx, refused)
	case !inference:
		r.hold.Add(len(wire))
		return decodeError(r.server.codec.Unmarshal(mem.BufferSlice{mem.SliceBuffer(wire)}, message))
	}
	if err := checkFootprint(wire, request, r.server.codec.limit); err != nil {
		request.refuse(wire, err)
		return nil
	}
	return decodeError(unmarshalSharing(wire, &request.ModelInferRequest))
}

// next reads at most so many of the message's bytes, and few enough that a slow link shows progress.
func (r *largeReader) next(most int) (mem.BufferSlice, error) {
	size := min(most, r.left, overload.Small)
	data, err := r.source.Read(size)
	if err != nil {
		return nil, readError(err)
	}
	r.left -= size
	if r.sinceReset += size; r.sinceReset >= r.server.limits.Stride(r.size) {
		r.sinceReset = 0
		r.stall.Reset(r.server.limits.ClientTimeout)
	}
	return data, nil
}

// gather returns head and the rest. The first raw tensor lands on an 8-byte boundary,
// so that a backend need not copy it.
func (r *largeReader) gather(head []byte) (wire []byte, refused, err error) {
	padding := -firstRawOffset(head) & 7
	buffer := append(make([]byte, padding, padding+len(head)), head...)
	r.hold.Add(len(buffer))
	for r.left > 0 {
		if len(buffer) == cap(buffer) {
			if buffer, refused = r.hold.Extend(buffer, padding+r.size, true); refused != nil {
				return nil, refused, nil
			}
		}
		data, err := r.next(cap(buffer) - len(buffer))
		if err != nil {
			return nil, nil, err
		}
		buffer = buffer[:len(buffer)+data.CopyTo(buffer[len(buffer):cap(buffer)])]
		data.Free()
	}
	return buffer[padding:], nil, nil
}

func (r *largeReader) discard() error {
	for r.left > 0 {
		data, err := r.next(r.left)
		if err != nil {
			return err
		}
		data.Free()
	}
	return nil
}

func (r *largeReader) decompressor(packed []byte) (io.Reader, error) {
	// gRPC has refused the names that it does not know.
	compressor := encoding.GetCompressor(r.source.RecvCompress())
	if compressor == nil {
		return nil, errors.New("the call has no grpc-encoding")
	}
	return compressor.Decompress(bytes.NewReader(packed))
}

func (r *largeReader) inflate(packed []byte) (wire []byte, refused, err error) {
	limit := r.limit(r.server)
	reader, err := r.decompressor(packed)
	for err == nil && len(wire) <= limit {
		if len(wire) == cap(wire) {
			if wire, refused = r.hold.Extend(wire, limit+1, false); refused != nil {
				return nil, refused, nil
			}
		}
		var n int
		n, err = reader.Read(wire[len(wire):cap(wire)])
		wire = wire[:len(wire)+n]
	}
	switch {
	case len(wire) > limit:
		return nil, nil, r.tooLarge(r.server, "message after decompression")
	case errors.Is(err, io.EOF):
		return wire, nil, nil
	default:
		return nil, nil, status.Errorf(codes.Internal, "failed to decompress the message: %v", err)
	}
}

// inflateHead gives as much of a message's start as it can, to name it in a refusal.
func (r *largeReader) inflateHead(packed []byte) []byte {
	reader, err := r.decompressor(packed)
	if err != nil {
		return nil
	}
	head, _ := io.ReadAll(io.LimitReader(reader, overload.Small))
	return head
}

const rawInputContents protowire.Number = 7

// firstRawOffset finds the first raw tensor's bytes in the start of a request, or returns 0.
func firstRawOffset(head []byte) int {
	for at := 0; at < len(head); {
		number, kind, tagSize := protowire.ConsumeTag(head[at:])
		if number == rawInputContents && kind == protowire.BytesType {
			_, lengthSize := protowire.ConsumeVarint(head[at+tagSize:])
			return at + tagSize + max(lengthSize, 0)
		}
		_, _, size := protowire.ConsumeField(head[at:])
		if size < 0 {
			break
		}
		at += size
	}
	return 0
}

// unmarshalSharing is proto.Unmarshal, except that the raw tensors stay in wire.
func unmarshalSharing(wire []byte, request *pb.ModelInferRequest) error {
	merge, start := proto.UnmarshalOptions{Merge: true}, 0
	for at := 0; at < len(wire); {
		number, kind, size := protowire.ConsumeField(wire[at:])
		if size < 0 {
			break
		}
		if number == rawInputContents && kind == protowire.BytesType {
			if err := merge.Unmarshal(wire[start:at], request); err != nil {
				return err
			}
			_, _, tagSize := protowire.ConsumeTag(wire[at:])
			raw, _ := protowire.ConsumeBytes(wire[at+tagSize:])
			request.RawInputContents, start = append(request.RawInputContents, slices.Clip(raw)), at+size
		}
		at += size
	}
	return merge.Unmarshal(wire[start:], request)
}
