package hub

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"

	"neso/internal/backend/llamacpp/gguf"
	"neso/internal/infer"
)

const (
	// previewAbove is the size of a model at which a second request for its header pays.
	previewAbove = 8 << 20
	// maxPreview is several times the header of the largest vocabularies.
	maxPreview = 64 << 20
)

// previewGGUF refuses, by its header alone, a file that is not a language model. If the
// header cannot be had it passes: the download reports that better, and is checked again.
func (c *commit) previewGGUF(ctx context.Context, f file) (verdict error) {
	_ = c.client.get(ctx, c.address(f), 0, func(response *http.Response) error {
		start := &streamStart{rest: io.LimitReader(response.Body, maxPreview)}
		err := gguf.CheckHeader(start, f.Size)
		if cutShort := start.ended != nil && int64(start.read.Len()) < f.Size; err != nil && !cutShort {
			verdict = fmt.Errorf("%s %w", infer.Quote(f.Path), err)
		}
		return nil
	})
	return verdict
}

// A streamStart reads a stream only as far as it is asked to.
type streamStart struct {
	read bytes.Buffer
	rest io.Reader
	// ended is why there was no more.
	ended error
}

func (s *streamStart) ReadAt(p []byte, offset int64) (int, error) {
	if lacking := offset + int64(len(p)) - int64(s.read.Len()); lacking > 0 && s.ended == nil {
		_, s.ended = io.CopyN(&s.read, s.rest, lacking)
	}
	return bytes.NewReader(s.read.Bytes()).ReadAt(p, offset)
}
