package repository

import (
	"archive/tar"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"neso/internal/infer"
)

// A Parcel is the sender's side of an upload: local files, and their places in the
// archive that Receive takes. The zero value is empty.
type Parcel struct {
	files map[string]parcelFile // by name in the archive
}

type parcelFile struct {
	source string
	size   int64
}

// IsModelFolder tells a model's folder from a version's.
func IsModelFolder(dir string) bool {
	entries, _ := list(dir)
	return slices.ContainsFunc(entries, func(e entry) bool { return isConfig(e.name) || looksLikeVersion(e) })
}

// AddModel adds a model's highest version, and all in its folder that is no version.
func (p *Parcel) AddModel(dir string) error {
	versions, _, err := Versions(dir)
	if err != nil {
		return err
	}
	entries, err := list(dir)
	if err != nil {
		return unreadable(dir, err)
	}
	for _, e := range entries {
		if !looksLikeVersion(e) && !isHousekeeping(e.name) {
			if err := p.Add(path.Join(ArchiveModelDir, e.name), e.path); err != nil {
				return err
			}
		}
	}
	return p.Add(ArchiveVersionDir, VersionDir(dir, slices.Max(versions)))
}

// Add gives a name in the archive to a file, or to a folder and all that it holds.
// It follows symbolic links, and replaces an earlier file of that name.
func (p *Parcel) Add(name, source string) error { return p.add(name, source, nil) }

func (p *Parcel) add(name, source string, above []fs.FileInfo) error {
	size, err := sizeIfUsable(source)
	if err != nil {
		return err
	}
	if size != sizeOfFolder {
		if p.files == nil {
			p.files = map[string]parcelFile{}
		}
		p.files[name] = parcelFile{source, size}
		return nil
	}
	folder, err := os.Stat(source)
	if err != nil {
		return unreadable(source, err)
	}
	if slices.ContainsFunc(above, func(other fs.FileInfo) bool { return os.SameFile(folder, other) }) {
		return infer.Invalidf("%s is a symbolic link to a folder that holds it; remove it", infer.Quote(source))
	}
	entries, err := os.ReadDir(source)
	if err != nil {
		return unreadable(source, err)
	}
	for _, e := range entries {
		if !isHousekeeping(e.Name()) {
			if err := p.add(path.Join(name, e.Name()), filepath.Join(source, e.Name()), append(above, folder)); err != nil {
				return err
			}
		}
	}
	return nil
}

// Size is the bytes of all the files.
func (p *Parcel) Size() (size int64) {
	for _, f := range p.files {
		size += f.size
	}
	return size
}

// Pack writes the archive, and a copy of the files' bytes to progress. The model's
// own files sort first, so a server can refuse them before the weights are sent.
func (p *Parcel) Pack(out, progress io.Writer) error {
	archive := tar.NewWriter(out)
	for _, name := range slices.Sorted(maps.Keys(p.files)) {
		if err := p.files[name].pack(archive, name, progress); err != nil {
			return err
		}
	}
	return archive.Close()
}

func (f parcelFile) pack(archive *tar.Writer, name string, progress io.Writer) error {
	file, err := os.Open(f.source)
	if err != nil {
		return unreadable(f.source, err)
	}
	defer file.Close()
	if err := archive.WriteHeader(&tar.Header{Name: name, Size: f.size, Mode: 0o644}); err != nil {
		return err
	}
	// The limit hides the file's WriteTo, which would not use the buffer.
	copied, err := io.CopyBuffer(io.MultiWriter(archive, progress), io.LimitReader(file, f.size), make([]byte, min(f.size+1, 1<<20)))
	if err != nil {
		return err
	}
	if now, err := file.Stat(); err != nil || copied != f.size || now.Size() != f.size {
		return fmt.Errorf("%s changed while it was being sent; push it once it is whole", infer.Quote(f.source))
	}
	return nil
}
