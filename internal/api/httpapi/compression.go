package httpapi

import (
	"bytes"
	"errors"
	"io"
	"strconv"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"

	"neso/internal/infer"
)

// A coding is a compression format. A nil one is no compression.
type coding struct {
	name, format     string
	readers, writers sync.Pool
	// open starts to read source, with a reader from an earlier call if there is one.
	open func(reader any, source io.Reader) (io.Reader, error)
}

type compressor interface {
	io.WriteCloser
	Reset(io.Writer)
}

// Both compress at the fastest level: tensors gain little from the others. The
// constructors fail only for a level that does not exist.
var (
	gzipCoding = &coding{
		name: "gzip", format: "gzip",
		writers: sync.Pool{New: func() any {
			w, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed)
			return w
		}},
		open: func(reader any, source io.Reader) (io.Reader, error) {
			if r, ok := reader.(*gzip.Reader); ok {
				return r, r.Reset(source)
			}
			return gzip.NewReader(source)
		},
	}
	deflateCoding = &coding{
		name: "deflate", format: "zlib",
		writers: sync.Pool{New: func() any {
			w, _ := zlib.NewWriterLevel(nil, zlib.BestSpeed)
			return w
		}},
		open: func(reader any, source io.Reader) (io.Reader, error) {
			if r, ok := reader.(zlib.Resetter); ok {
				return reader.(io.Reader), r.Reset(source, nil)
			}
			return zlib.NewReader(source)
		},
	}
)

// decompress lets read consume the decompressed form of data.
func (c *coding) decompress(data []byte, read func(io.Reader) error) error {
	source := bytes.NewReader(data)
	// A pooled reader keeps its source, and must not keep the data through it.
	defer source.Reset(nil)
	reader, err := c.open(c.readers.Get(), source)
	if err != nil {
		return err
	}
	defer c.readers.Put(reader)
	return read(reader)
}

// compress appends the compressed form of data to dst.
func (c *coding) compress(dst, data []byte) []byte {
	sink := bytes.NewBuffer(dst)
	_ = c.compressTo(sink, func(w io.Writer) error { // writing to memory cannot fail
		_, err := w.Write(data)
		return err
	})
	dst, *sink = sink.Bytes(), bytes.Buffer{} // a pooled writer keeps its sink
	return dst
}

// compressTo compresses what write writes.
func (c *coding) compressTo(sink io.Writer, write func(io.Writer) error) error {
	writer := c.writers.Get().(compressor)
	defer c.writers.Put(writer)
	writer.Reset(sink)
	return errors.Join(write(writer), writer.Close())
}

func named(token []byte, name string) bool { return bytes.EqualFold(token, []byte(name)) }

func parseContentEncoding(header []byte) (*coding, error) {
	switch {
	case len(header) == 0 || named(header, "identity"):
		return nil, nil
	case named(header, "gzip") || named(header, "x-gzip"):
		return gzipCoding, nil
	case named(header, "deflate"):
		return deflateCoding, nil
	default:
		return nil, infer.Errorf(infer.Unsupported, "expected gzip, deflate or identity for Content-Encoding, got %s", infer.Quote(string(header)))
	}
}

// negotiate picks the coding that an Accept-Encoding header rates highest. Ties
// go to gzip, then deflate.
func negotiate(header []byte) *coding {
	if len(header) == 0 {
		return nil
	}
	const unrated = -1.0
	gzipped, deflated, identity, others := unrated, unrated, unrated, 0.0
	for item := range bytes.SplitSeq(header, []byte(",")) {
		token, parameter, _ := bytes.Cut(item, []byte(";"))
		switch token = bytes.TrimSpace(token); {
		case named(token, "gzip"):
			gzipped = quality(parameter)
		case named(token, "deflate"):
			deflated = quality(parameter)
		case named(token, "identity"):
			identity = quality(parameter)
		case named(token, "*"):
			others = quality(parameter)
		}
	}
	for _, rating := range [...]*float64{&gzipped, &deflated, &identity} {
		if *rating == unrated {
			*rating = others
		}
	}
	switch best := max(gzipped, deflated); {
	case best == 0 || best < identity:
		return nil
	case best == gzipped:
		return gzipCoding
	default:
		return deflateCoding
	}
}

// quality reads a parameter such as "q=0.5". None means 1, and a malformed one 0.
func quality(parameter []byte) float64 {
	key, value, found := bytes.Cut(parameter, []byte("="))
	if !found || !named(bytes.TrimSpace(key), "q") {
		return 1
	}
	if q, err := strconv.ParseFloat(string(bytes.TrimSpace(value)), 64); err == nil && q > 0 {
		return min(q, 1)
	}
	return 0
}
