package environment

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/bzip2"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"neso/internal/infer"
	"neso/internal/lazy"
	"neso/internal/repository"
	"neso/internal/runtimes"
)

// unpacked returns the folder in the cache that has an archive's contents.
func unpacked(ctx context.Context, finder *runtimes.Finder, archive string, log *slog.Logger) (string, error) {
	if err := repository.CheckArtifact(archive); err != nil {
		return "", err
	}
	file, err := os.Open(archive)
	if err != nil {
		return "", err
	}
	defer file.Close()
	digest, err := digestOf(ctx, finder, file)
	if err != nil {
		return "", err
	}
	folder, err := finder.Folder("environment", digest, infer.Quote(archive))
	if err != nil {
		return "", err
	}
	return folder.Fill(ctx, func(dir string) error {
		log.Info("unpacking an environment", "archive", archive, "into", dir)
		hash := sha256.New()
		if err := extract(ctx, io.TeeReader(file, hash), dir); err != nil {
			return fmt.Errorf("cannot unpack %s: %w", infer.Quote(archive), err)
		}
		if _, err := io.Copy(hash, file); err != nil || string(hash.Sum(nil)) != digest {
			return fmt.Errorf("%s changed while it was being unpacked; load the model again once it is whole", infer.Quote(archive))
		}
		return relocate(ctx, rootOf(dir))
	})
}

// digestOf hashes a file once, and then knows it by its identity on disk: an
// archive may take longer to read than its model to start.
func digestOf(ctx context.Context, finder *runtimes.Finder, file *os.File) (string, error) {
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	hashIt := func() ([]byte, error) {
		hash := sha256.New()
		_, err := io.Copy(hash, io.NewSectionReader(file, 0, info.Size()))
		return hash.Sum(nil), err
	}
	if folder, err := finder.Folder("digest", identity(info), infer.Quote(file.Name())); err == nil {
		dir, err := folder.Fill(ctx, func(dir string) error {
			digest, err := hashIt()
			if err != nil {
				return err
			}
			return os.WriteFile(filepath.Join(dir, "sha256"), digest, 0o644)
		})
		if err == nil {
			if digest, err := os.ReadFile(filepath.Join(dir, "sha256")); err == nil {
				return string(digest), nil
			}
		}
	}
	digest, err := hashIt() // a cache that is read-only may still have the contents
	return string(digest), err
}

// relocate lets a conda-pack environment correct the paths in its files.
func relocate(ctx context.Context, dir string) error {
	python, err := interpreterIn(dir)
	script := filepath.Join(dir, "bin", "conda-unpack")
	if err != nil || !exists(script) {
		return err
	}
	cmd := exec.CommandContext(ctx, python, script)
	cmd.WaitDelay = time.Second
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("its conda-unpack failed with %w:\n%s", err, bytes.TrimSpace(output[max(0, len(output)-2000):]))
	}
	return nil
}

// extract writes a tar archive, compressed or not, into dir and nowhere else.
func extract(ctx context.Context, archive io.Reader, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	plain, err := decompress(bufio.NewReaderSize(archive, 1<<20))
	if err != nil {
		return err
	}
	defer plain.Close()
	var links []string
	for entries := tar.NewReader(plain); ctx.Err() == nil; {
		entry, err := entries.Next()
		if err == io.EOF {
			// Reading on checks the compressor's checksum.
			if _, err := io.Copy(io.Discard, plain); err != nil {
				return err
			}
			return checkLinks(root, links)
		}
		if err != nil {
			return fmt.Errorf("%w; expected a whole .tar, .tar.gz, .tar.bz2 or .tar.zst", err)
		}
		if err := extractEntry(root, entry, entries); err != nil {
			return fmt.Errorf("entry %s: %w", infer.Quote(entry.Name), err)
		}
		if entry.Typeflag == tar.TypeSymlink {
			links = append(links, filepath.Clean(entry.Name))
		}
	}
	return ctx.Err()
}

func decompress(r *bufio.Reader) (io.ReadCloser, error) {
	switch magic, _ := r.Peek(4); {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		return gzip.NewReader(r)
	case bytes.HasPrefix(magic, []byte("BZh")):
		return io.NopCloser(bzip2.NewReader(r)), nil
	case bytes.HasPrefix(magic, []byte("\x28\xb5\x2f\xfd")):
		decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	default:
		return io.NopCloser(r), nil
	}
}

func extractEntry(root *os.Root, entry *tar.Header, content io.Reader) error {
	if entry.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	name := filepath.Clean(entry.Name)
	if !filepath.IsLocal(name) {
		return errors.New("it lies outside the archive's folder")
	}
	if entry.Typeflag == tar.TypeDir {
		return root.MkdirAll(name, 0o755)
	}
	if err := root.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	_ = root.Remove(name) // a later entry replaces an earlier
	switch entry.Typeflag {
	case tar.TypeSymlink:
		return root.Symlink(entry.Linkname, name)
	case tar.TypeLink:
		if info, err := root.Lstat(entry.Linkname); err != nil || !info.Mode().IsRegular() {
			return errors.New("it is a hard link to something other than a file of the archive")
		}
		return root.Link(entry.Linkname, name)
	case tar.TypeReg, tar.TypeGNUSparse:
		file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, entry.FileInfo().Mode().Perm()&0o111|0o644)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, content)
		// Compiled modules are valid only for their sources' times.
		return errors.Join(err, file.Close(), root.Chtimes(name, entry.ModTime, entry.ModTime))
	default:
		return errors.New("it is not a file, folder or link")
	}
}

// interpreterLink matches the links by which a virtualenv reaches the machine's Python.
var interpreterLink = lazy.Regexp(`^([^/]+/)?bin/(python|𝜋thon)[0-9.]*t?$`)

// checkLinks runs last, as where a link leads depends on the other links.
func checkLinks(root *os.Root, links []string) error {
	for _, name := range links {
		if _, err := root.Stat(name); err != nil && !errors.Is(err, fs.ErrNotExist) && !interpreterLink().MatchString(name) {
			return fmt.Errorf("entry %s: it links outside the archive's folder; pack the file itself", infer.Quote(name))
		}
	}
	return nil
}
