package snapshot

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// A Stamp stands for a recipe and the state of its files, without reading them.
type Stamp string

// A Key stands for a recipe and the content of its files.
type Key struct {
	// sketch covers the facts, the sizes and a few samples. It costs little, and
	// tells nearly all models apart, so a miss seldom needs the digest.
	sketch string
	digest string
}

const (
	samples    = 16
	sampleSize = 4 << 10
	// Chunks are hashed apart, so that every core can help.
	chunkSize = 4 << 20
	// bufferSize stays in a core's cache between the read and the hash.
	bufferSize = 256 << 10
	// mostKeys bounds what a long-lived process remembers.
	mostKeys = 1 << 16
)

// Two writes within one tick of a file system's clock leave the same times, so a
// file's times vouch for it only once they are older than a tick.
const (
	fineTick   = 50 * time.Millisecond
	coarseTick = 2 * time.Second
)

// A Source is a recipe as its files stood at one moment.
type Source struct {
	Stamp Stamp
	// Size is the bytes of its files.
	Size int64

	facts   string
	files   []sourceFile // by name
	settled bool         // any later write changes the stamp
	// coarse times may be made up, as in an image built reproducibly, where the
	// next build has other bytes under the same stamp.
	coarse bool
}

type sourceFile struct {
	name, path string
	identity
}

// Stat notes the state of the recipe's files.
func (r Recipe) Stat() (*Source, error) {
	var facts strings.Builder
	fmt.Fprintf(&facts, "%d %q\n", format, processor())
	for _, name := range slices.Sorted(maps.Keys(r.Facts)) {
		fmt.Fprintf(&facts, "%q=%q\n", name, r.Facts[name])
	}
	src := &Source{facts: facts.String(), settled: true}
	now, stamp := time.Now(), newHash(src.facts)
	for _, name := range slices.Sorted(maps.Keys(r.Files)) {
		info, err := os.Stat(r.Files[name])
		if err != nil {
			return nil, err
		}
		if !info.Mode().IsRegular() {
			return nil, fmt.Errorf("%s is not a regular file", r.Files[name])
		}
		file := sourceFile{name, r.Files[name], identify(info)}
		changed, tick := time.Unix(0, file.ctime), fineTick
		if changed.Nanosecond() == 0 {
			src.coarse, tick = true, coarseTick
		}
		src.settled = src.settled && now.Sub(changed) > tick
		src.files = append(src.files, file)
		src.Size += file.size
		fmt.Fprintf(stamp, "%q %v\n", name, file.identity)
	}
	src.Stamp = Stamp(sum(stamp))
	return src, nil
}

// Changed reports whether a file is no longer as Stat found it.
func (src *Source) Changed() bool {
	return slices.ContainsFunc(src.files, func(file sourceFile) bool {
		info, err := os.Stat(file.path)
		return err != nil || identify(info) != file.identity
	})
}

// ChangedSince returns the paths of the files that had changed after t when Stat saw them.
func (src *Source) ChangedSince(t time.Time) (paths []string) {
	for _, file := range src.files {
		if file.ctime > t.UnixNano() {
			paths = append(paths, file.path)
		}
	}
	return paths
}

func newHash(prefix string) hash.Hash {
	h := sha256.New()
	_, _ = io.WriteString(h, prefix)
	return h
}

func sum(h hash.Hash) string { return hex.EncodeToString(h.Sum(nil)) }

func isSum(text string) bool {
	raw, err := hex.DecodeString(text)
	return err == nil && len(raw) == sha256.Size
}

// hash covers the facts, and each file's name, size and what content adds of it.
func (src *Source) hash(content func(into io.Writer, f *os.File, size int64) error) (string, error) {
	h := newHash(src.facts)
	for _, file := range src.files {
		fmt.Fprintf(h, "%q %d\n", file.name, file.size)
		f, err := os.Open(file.path)
		if err == nil {
			err = errors.Join(content(h, f, file.size), f.Close())
		}
		if err != nil {
			return "", err
		}
	}
	if src.Changed() {
		return "", ErrChanged
	}
	return sum(h), nil
}

func (src *Source) sketch() (string, error) {
	buffer := make([]byte, sampleSize)
	return src.hash(func(into io.Writer, f *os.File, size int64) error {
		step := max((size-sampleSize)/(samples-1), sampleSize)
		for offset := int64(0); offset < size; offset += step {
			if _, err := io.CopyBuffer(into, io.NewSectionReader(f, offset, sampleSize), buffer); err != nil {
				return err
			}
		}
		return nil
	})
}

func (src *Source) digest(ctx context.Context) (string, error) {
	return src.hash(func(into io.Writer, f *os.File, size int64) error {
		chunks := (size + chunkSize - 1) / chunkSize
		sums := make([]byte, chunks*sha256.Size)
		var next atomic.Int64
		var workers errgroup.Group
		for range min(int64(runtime.GOMAXPROCS(0)), chunks) {
			workers.Go(func() error {
				h, buffer := sha256.New(), make([]byte, min(bufferSize, size))
				for i := next.Add(1) - 1; i < chunks && ctx.Err() == nil; i = next.Add(1) - 1 {
					h.Reset()
					if _, err := io.CopyBuffer(h, io.NewSectionReader(f, i*chunkSize, chunkSize), buffer); err != nil {
						return err
					}
					copy(sums[i*sha256.Size:], h.Sum(nil))
				}
				return ctx.Err()
			})
		}
		if err := workers.Wait(); err != nil {
			return err
		}
		_, err := into.Write(sums)
		return err
	})
}

// key finds a source's key, reading as little as it can. Unless always is set, it
// gives up with ErrMiss as soon as no entry can match.
func (s *Store) key(ctx context.Context, src *Source, always bool) (Key, error) {
	if key, ok := s.recall(src); ok {
		return key, nil
	}
	sketch, err := src.sketch()
	if err != nil {
		return Key{}, err
	}
	if !always && len(names(s.path(entriesDir, sketch))) == 0 {
		return Key{}, ErrMiss
	}
	// Asked before reading: a writer that comes later changes the stamp.
	settled := src.settled && !s.beingWritten(src)
	digest, err := src.digest(ctx)
	if err != nil {
		return Key{}, err
	}
	key := Key{sketch, digest}
	if settled {
		s.keep(src.Stamp, key)
		if !src.coarse {
			// A link is written whole or not at all. A read-only store goes without.
			_ = os.Symlink(sketch+"."+digest, s.path(knownDir, string(src.Stamp)))
		}
	}
	return key, nil
}

func (s *Store) beingWritten(src *Source) bool {
	dirs := map[string]bool{}
	for _, file := range src.files {
		dirs[filepath.Dir(file.path)] = true
	}
	return s.opts.BeingWritten != nil && slices.ContainsFunc(slices.Collect(maps.Keys(dirs)), s.opts.BeingWritten)
}

func (s *Store) recall(src *Source) (Key, bool) {
	s.mu.Lock()
	key, ok := s.keys[src.Stamp]
	s.mu.Unlock()
	if !ok {
		if key, ok = readKnown(s.path(knownDir, string(src.Stamp))); ok {
			s.keep(src.Stamp, key)
		}
	}
	return key, ok
}

func readKnown(link string) (Key, bool) {
	target, _ := os.Readlink(link)
	sketch, digest, _ := strings.Cut(target, ".")
	return Key{sketch, digest}, isSum(sketch) && isSum(digest)
}

func (s *Store) keep(stamp Stamp, key Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.keys) >= mostKeys {
		clear(s.keys)
		clear(s.checked)
	}
	s.keys[stamp] = key
}
