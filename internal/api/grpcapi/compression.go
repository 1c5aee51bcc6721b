package grpcapi

import (
	"context"
	"io"

	"github.com/klauspost/compress/zlib"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	_ "google.golang.org/grpc/encoding/gzip" // registers itself
)

// gRPC has one table of compressors, which may be changed only at start-up.
// It bounds what they decompress by the message limit.
func init() { encoding.RegisterCompressor(deflate{}) }

// deflate is gRPC's name for the zlib format.
type deflate struct{}

func (deflate) Name() string { return "deflate" }

func (deflate) Compress(w io.Writer) (io.WriteCloser, error) { return zlib.NewWriter(w), nil }

func (deflate) Decompress(r io.Reader) (io.Reader, error) { return zlib.NewReader(r) }

// replyUncompressed keeps gRPC from compressing replies just because the request
// was: tensors shrink little, and take longer to compress than to send.
func replyUncompressed(ctx context.Context) error {
	call, ok := grpc.ServerTransportStreamFromContext(ctx).(interface{ RecvCompress() string })
	if !ok || call.RecvCompress() == "" {
		return nil
	}
	return grpc.SetSendCompressor(ctx, encoding.Identity)
}
