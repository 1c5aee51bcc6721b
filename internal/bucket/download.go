package bucket

import (
	"context"
	"crypto/md5"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"net/http"
	"os"
	"strings"

	"gocloud.dev/blob"
	"golang.org/x/sync/errgroup"

	"neso/internal/infer"
)

const (
	partSize     = 16 << 20
	maxTransfers = 16
	bufferSize   = 256 << 10
)

// A mismatch is a download whose checksum is not the store's.
type mismatch struct {
	got, want string
	// doubtful is set if want only looks like a checksum, as S3's ETags do.
	doubtful bool
}

func (m mismatch) Error() string {
	return fmt.Sprintf("its checksum is %s, and the store gives %s; upload it again", m.got, m.want)
}

func (mismatch) Unwrap() error { return ErrCorrupt }

// Download fills an empty file with one version of an object, read in parallel ranges and then checked.
func (b *Bucket) Download(ctx context.Context, o Object, to *os.File) error {
	name := b.String() + "/" + o.Key
	o.Key = b.Prefix + o.Key
	err := b.readAndVerify(ctx, o, to)
	if first, ok := errors.AsType[mismatch](err); ok {
		err = b.readAndVerify(ctx, o, to)
		// Two reads that agree show what the store holds, and that its ETag is no checksum.
		if second, ok := errors.AsType[mismatch](err); ok && second == first && first.doubtful {
			return nil
		}
	}
	if err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[*statusError](err); ok {
		switch refusal.status {
		case http.StatusNotFound, http.StatusPreconditionFailed, http.StatusRequestedRangeNotSatisfiable:
			err = ErrChanged
		}
	}
	return fmt.Errorf("cannot download %s: %w", infer.Printable(name), b.explain(err))
}

func (b *Bucket) readAndVerify(ctx context.Context, o Object, to *os.File) error {
	parts, partsCtx := errgroup.WithContext(ctx)
	for from := int64(0); from < o.Size; from += b.partSize {
		select {
		case b.transfers <- struct{}{}:
			parts.Go(func() error {
				defer func() { <-b.transfers }()
				return b.readRange(partsCtx, o, to, from, min(from+b.partSize, o.Size))
			})
		case <-partsCtx.Done():
		}
	}
	if err := errors.Join(parts.Wait(), ctx.Err()); err != nil {
		return err
	}
	return b.service.verify(ctx, o, to)
}

// readRange takes up a broken transfer where it stopped.
func (b *Bucket) readRange(ctx context.Context, o Object, to io.WriterAt, at, end int64) error {
	buffer := make([]byte, min(bufferSize, end-at))
	return b.retry(ctx, func(ctx context.Context, progress func()) error {
		body, err := b.blobs.NewRangeReader(ctx, o.Key, at, end-at, &blob.ReaderOptions{BeforeRead: b.service.before(ctx, &o)})
		if err != nil {
			return err
		}
		defer body.Close()
		for at < end {
			n, err := body.Read(buffer[:min(int64(len(buffer)), end-at)])
			if n > 0 {
				if _, err := to.WriteAt(buffer[:n], at); err != nil {
					return err
				}
				at += int64(n)
				progress()
			}
			if err != nil && at < end {
				return fmt.Errorf("the transfer broke off: %w", err)
			}
		}
		return nil
	})
}

func verifyChecksum(o Object, contents io.ReaderAt) error {
	kind, _, _ := strings.Cut(o.Checksum, ":")
	var h hash.Hash
	switch kind {
	case "md5":
		h = md5.New()
	case "crc32c":
		h = crc32.New(crc32.MakeTable(crc32.Castagnoli))
	default:
		return nil
	}
	sum, err := sumOf(h, contents, 0, o.Size)
	if got := kind + ":" + hex.EncodeToString(sum); err == nil && got != o.Checksum {
		return mismatch{got: got, want: o.Checksum}
	}
	return err
}

func sumOf(h hash.Hash, contents io.ReaderAt, from, length int64) ([]byte, error) {
	_, err := io.CopyBuffer(h, io.NewSectionReader(contents, from, length), make([]byte, min(bufferSize, length+1)))
	return h.Sum(nil), err
}
