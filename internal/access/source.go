package access

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"time"
)

const (
	// Files are polled by content. That follows a link which is swapped anywhere along
	// the path, and file systems that send no events.
	pollInterval = 500 * time.Millisecond
	// maxFileSize is several times a system's whole bundle of authorities.
	maxFileSize = 4 << 20
)

// A source is files that make sense only together, and what is made of them.
type source struct {
	what  string
	paths []string
	log   *slog.Logger
	// apply puts the files' contents in force, or fails and changes nothing.
	apply func(contents [][]byte) error

	// last is what was last acted on, for good or ill.
	last reading
}

type reading struct {
	contents [][]byte
	err      error
}

func (r reading) equal(other reading) bool {
	return fmt.Sprint(r.err) == fmt.Sprint(other.err) && slices.EqualFunc(r.contents, other.contents, bytes.Equal)
}

func (s *source) open() error {
	s.last = s.read()
	if err := s.take(s.last); err != nil {
		return fmt.Errorf("reading the %s: %w", s.what, err)
	}
	return nil
}

func (s *source) take(r reading) error {
	if r.err != nil {
		return r.err
	}
	return s.apply(r.contents)
}

// watch acts on a change once two polls in a row agree, so as to let a writer finish.
func (s *source) watch(ctx context.Context) {
	ticks := time.NewTicker(pollInterval)
	defer ticks.Stop()
	for previous := s.last; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks.C:
		}
		now := s.read()
		if now.equal(previous) && !now.equal(s.last) {
			s.last = now
			if err := s.take(now); err != nil {
				s.log.Error("cannot reload the "+s.what+"; what was read before stays in force", "error", err)
			} else {
				s.log.Info("reloaded the "+s.what, "file", s.paths[0])
			}
		}
		previous = now
	}
}

func (s *source) read() (r reading) {
	for i, path := range s.paths {
		// A pipe gives its content once.
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() && i < len(s.last.contents) {
			r.contents = append(r.contents, s.last.contents[i])
			continue
		}
		content, err := readFile(path)
		if err != nil {
			return reading{err: err}
		}
		r.contents = append(r.contents, content)
	}
	return r
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if len(content) > maxFileSize {
		return nil, fmt.Errorf("%s is larger than %d MiB; check the path", path, maxFileSize>>20)
	}
	return content, err
}
