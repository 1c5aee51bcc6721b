package grpcapi

import (
	"context"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
)

// A Compression says how hard inference replies are compressed.
type Compression string

// The levels. The empty one is NoCompression.
const (
	NoCompression     Compression = "none"
	LowCompression    Compression = "low"
	MediumCompression Compression = "medium"
	HighCompression   Compression = "high"
)

// effort is zlib's level, and 0 for none.
func (c Compression) effort() int32 {
	switch c {
	case LowCompression:
		return zlib.BestSpeed
	case MediumCompression:
		return 5
	case HighCompression:
		return zlib.BestCompression
	default:
		return 0
	}
}

// compressors are in the order of preference. Deflate is gRPC's name for the zlib format.
var compressors = [...]compressor{
	{
		name:      "gzip",
		newWriter: func(w io.Writer, level int) (resetWriter, error) { return gzip.NewWriterLevel(w, level) },
		newReader: func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) },
	},
	{
		name:      "deflate",
		newWriter: func(w io.Writer, level int) (resetWriter, error) { return zlib.NewWriterLevel(w, level) },
		newReader: func(r io.Reader) (io.Reader, error) { return zlib.NewReader(r) },
	},
}

// effort belongs to the process, because gRPC has one table of compressors and tells
// them nothing of the call.
var effort atomic.Int32

// The table may be changed only at start-up. gRPC bounds what is decompressed by the
// message limit.
func init() {
	for i := range compressors {
		encoding.RegisterCompressor(&compressors[i])
	}
}

type resetWriter interface {
	io.WriteCloser
	Reset(io.Writer)
}

type compressor struct {
	name      string
	newWriter func(w io.Writer, level int) (resetWriter, error)
	newReader func(io.Reader) (io.Reader, error)
	// idle keeps writers by level, as each has up to a megabyte of tables.
	idle [zlib.BestCompression + 1]sync.Pool
}

func (c *compressor) Name() string { return c.name }

func (c *compressor) Decompress(r io.Reader) (io.Reader, error) { return c.newReader(r) }

func (c *compressor) Compress(w io.Writer) (io.WriteCloser, error) {
	level := max(effort.Load(), zlib.BestSpeed)
	if kept, ok := c.idle[level].Get().(*pooledWriter); ok {
		kept.Reset(w)
		return kept, nil
	}
	writer, err := c.newWriter(w, int(level))
	return &pooledWriter{writer, &c.idle[level]}, err
}

type pooledWriter struct {
	resetWriter
	home *sync.Pool
}

func (w *pooledWriter) Close() error {
	defer w.home.Put(w)
	return w.resetWriter.Close()
}

// chooseCompressor settles how a call's replies are compressed. Unasked, gRPC would
// follow the request, though tensors shrink little and take longer to compress than to send.
func (s *Server) chooseCompressor(ctx context.Context) error {
	if s.compresses {
		accepted, _ := grpc.ClientSupportedCompressors(ctx) // with no list, none is accepted
		for i := range compressors {
			name := compressors[i].name
			if slices.ContainsFunc(accepted, func(other string) bool { return strings.TrimSpace(other) == name }) {
				return grpc.SetSendCompressor(ctx, name)
			}
		}
	}
	call, ok := grpc.ServerTransportStreamFromContext(ctx).(interface{ RecvCompress() string })
	if !ok || call.RecvCompress() == "" {
		return nil
	}
	return grpc.SetSendCompressor(ctx, encoding.Identity)
}

// useCompression reports whether replies are to be compressed.
func useCompression(level Compression) bool {
	if level.effort() > 0 {
		effort.Store(level.effort())
	}
	return level.effort() > 0
}
