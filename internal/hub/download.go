package hub

import (
	"context"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"strings"
)

const copyBufferSize = 1 << 20

// A download is one file on its way to the disk. Its first written bytes are in out and in sum.
type download struct {
	file
	out     *os.File
	sum     hash.Hash
	written int64
	// advance is told of each change in written after the resumption.
	advance func(bytes int64)
}

// download completes the file at path, which may hold its start from an earlier run.
// If it succeeds, the file has its checksum and is synced.
func (c *commit) download(ctx context.Context, f file, path string, say func(string), advance func(int64)) error {
	out, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer out.Close()
	d := &download{file: f, out: out, sum: f.newHash(), advance: advance}
	if d.written, err = io.Copy(d.sum, interruptible{ctx, out}); err != nil {
		return err
	}
	// What is wrong may have been on the disk, or one bad answer: start over once.
	for range 2 {
		if err := d.complete(ctx, c, say); err != nil {
			return err
		}
		if f.matches(d.sum) {
			return out.Sync()
		}
		if err := d.restart(); err != nil {
			return err
		}
	}
	return errors.New("it does not have the checksum that the hub lists, at the second attempt too; check any proxy or mirror")
}

func (d *download) complete(ctx context.Context, from *commit, say func(string)) error {
	// Against the furthest point, so that a server that ignores ranges cannot go on for ever.
	furthest := d.written
	return retry(ctx, say, func() (gained bool, err error) {
		if d.written < d.Size {
			err = from.client.get(ctx, from.address(d.file), d.written, d.receive)
		}
		gained, furthest = d.written > furthest, max(d.written, furthest)
		return gained, err
	})
}

func (d *download) receive(response *http.Response) error {
	switch span := response.Header.Get("Content-Range"); {
	case response.StatusCode == http.StatusOK:
		if err := d.restart(); err != nil {
			return err
		}
	case !strings.HasPrefix(span, fmt.Sprintf("bytes %d-", d.written)):
		if err := d.restart(); err != nil {
			return err
		}
		return transient{error: errors.New("the hub sent another part of the file than was asked for")}
	}
	if _, err := io.CopyBuffer(d, io.LimitReader(response.Body, d.Size-d.written), make([]byte, copyBufferSize)); err != nil {
		return err
	}
	if d.written < d.Size {
		return transient{error: fmt.Errorf("the answer ended after %d of %d bytes", d.written, d.Size)}
	}
	return nil
}

func (d *download) Write(p []byte) (int, error) {
	n, err := d.out.Write(p)
	d.sum.Write(p[:n])
	d.written += int64(n)
	d.advance(int64(n))
	return n, err
}

func (d *download) restart() error {
	d.advance(-d.written)
	d.sum, d.written = d.newHash(), 0
	return d.out.Truncate(0)
}

// interruptible lets a signal end the reading of gigabytes.
type interruptible struct {
	ctx context.Context
	io.Reader
}

func (r interruptible) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}
