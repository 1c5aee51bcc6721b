package mirror

import (
	"encoding/json"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"time"

	"neso/internal/bucket"
)

const (
	modelsTree = "models"
	// outlinesTree has only configurations, which say what else to fetch. They wait there so
	// that a model's folder never has a new configuration without its files.
	outlinesTree = "outlines"
)

// A tree is three folders, each with an entry for each model.
type tree struct{ files, records, staging string }

func treeIn(slot, name string) tree {
	return tree{filepath.Join(slot, name), filepath.Join(slot, name+"-records"), filepath.Join(slot, name+"-staging")}
}

// A record says which objects a model's folder holds. It is stored, as JSON.
type record struct {
	Format int `json:"format"`
	// Versions are those that were last fetched. There are none while the folder is being changed.
	Versions []int64         `json:"versions"`
	Files    map[string]file `json:"files"`

	used time.Time
}

// A file is an object as it was written. One that no longer has that size and time is fetched again.
type file struct {
	Version    string `json:"version"`
	ObjectSize int64  `json:"object_size"`
	Size       int64  `json:"size"`
	ModTime    int64  `json:"mtime_ns"`
}

func fileOf(o bucket.Object, info fs.FileInfo) file {
	return file{o.Version, o.Size, info.Size(), info.ModTime().UnixNano()}
}

func (f file) object(key string) bucket.Object {
	return bucket.Object{Key: key, Version: f.Version, Size: f.ObjectSize}
}

// has reports whether the file at path is still the copy that was made of o.
func (r record) has(o bucket.Object, path string) bool {
	info, err := os.Lstat(path)
	return err == nil && o.Version != "" && r.Files[o.Key] == fileOf(o, info)
}

func (r record) size() (bytes int64) {
	for _, f := range r.Files {
		bytes += f.Size
	}
	return bytes
}

// stagedSize is the bytes that a failed or interrupted fetch left for the next.
func (t tree) stagedSize(model string) (bytes int64) {
	entries, _ := os.ReadDir(filepath.Join(t.staging, model)) // there are usually none
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			bytes += info.Size()
		}
	}
	return bytes
}

func (t tree) path(model, key string) string { return filepath.Join(t.files, model, key) }

// read takes a record that is damaged, or of another format, for none.
func (t tree) read(model string) (r record, found bool) {
	data, err := os.ReadFile(filepath.Join(t.records, model))
	if err != nil || json.Unmarshal(data, &r) != nil || r.Format != format {
		return record{}, false
	}
	for key := range r.Files {
		if !isPath(key) {
			return record{}, false
		}
	}
	return r, true
}

// write needs the model's staging folder.
func (t tree) write(model string, r record) error {
	r.Format = format
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	draft := filepath.Join(t.staging, model, "record")
	if err := os.WriteFile(draft, data, 0o600); err != nil {
		return err
	}
	return move(draft, filepath.Join(t.records, model))
}

func (t tree) all() iter.Seq2[string, record] {
	return func(yield func(string, record) bool) {
		entries, _ := os.ReadDir(t.records) // there may be none yet
		for _, entry := range entries {
			r, found := t.read(entry.Name())
			if info, err := entry.Info(); found && err == nil {
				if r.used = info.ModTime(); !yield(entry.Name(), r) {
					return
				}
			}
		}
	}
}

// remove takes the record first, as a folder without one is not trusted.
func (t tree) remove(model string) {
	for _, dir := range []string{t.records, t.files, t.staging} {
		_ = os.RemoveAll(filepath.Join(dir, model))
	}
}

func move(from, to string) error {
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	return os.Rename(from, to)
}
