package convert

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"unicode/utf8"
)

// The largest published tokenizer.json has about a quarter of this.
const maxSideFile = 128 << 20

// exists is true of a broken link too, so that reading it says what is wrong.
func exists(dir, name string) bool {
	_, err := os.Lstat(filepath.Join(dir, name))
	return err == nil
}

// open refuses what stands in for a file: a pipe, which would block, or a Git LFS pointer.
func open(dir, name string) (*os.File, int64, error) {
	path := filepath.Join(dir, name)
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, 0, err
	case !info.Mode().IsRegular():
		return nil, 0, fmt.Errorf("%q is a folder or a special file; put the checkpoint's file there", name)
	case info.Size() == 0:
		return nil, 0, fmt.Errorf("%q is empty; download or copy it again", name)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	const pointer = "version https://git-lfs"
	start := make([]byte, len(pointer))
	if _, _ = file.ReadAt(start, 0); string(start) == pointer {
		file.Close()
		return nil, 0, fmt.Errorf("%q is a Git LFS pointer; run `git lfs pull` to fetch it", name)
	}
	return file, info.Size(), nil
}

func readFile(dir, name string) ([]byte, error) {
	file, size, err := open(dir, name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if size > maxSideFile {
		return nil, fmt.Errorf("%s has %d bytes, which is too many for such a file; download it again", name, size)
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(file, data); err != nil {
		return nil, fmt.Errorf("reading %s: %w", name, err)
	}
	return data, nil
}

func readJSON(dir, name string, into any) error {
	data, err := readFile(dir, name)
	if err != nil {
		return err
	}
	return decodeJSON(name, data, into)
}

func readOptionalJSON(dir, name string, into any) error {
	if !exists(dir, name) {
		return nil
	}
	return readJSON(dir, name, into)
}

func decodeJSON(name string, data []byte, into any) error {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	// The decoder would replace bad bytes, and so change tokens.
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return fmt.Errorf("%s is not UTF-8; save it in that encoding, or download it again", name)
	}
	err := json.Unmarshal(data, into)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + bytes.Count(data[:syntax.Offset], []byte("\n"))
		return fmt.Errorf("%s is not JSON: line %d: %w; correct it, or download it again", name, line, err)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if mismatch.Field == "" {
			return fmt.Errorf("%s is a JSON %s, not an object; download it again", name, mismatch.Value)
		}
		return fmt.Errorf("%s: %q cannot be a JSON %.40s; correct it, or download it again", name, mismatch.Field, mismatch.Value)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// tokenIDs is a list in JSON, or a single id.
type tokenIDs []int

func (ids *tokenIDs) UnmarshalJSON(data []byte) error {
	if data[0] != '[' && data[0] != 'n' {
		data = fmt.Appendf(nil, "[%s]", data)
	}
	return json.Unmarshal(data, (*[]int)(ids))
}
