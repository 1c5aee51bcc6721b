package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
)

// A reportFile is opened before a run, so that a bad path costs no time. What it held stays
// until there is something to replace it with.
type reportFile struct {
	*os.File
	info   fs.FileInfo
	render func(io.Writer) error
	// unused says that the file was made here, and is still empty.
	unused bool
}

type reportFiles []*reportFile

// open adds the file at path, if there is one. It may be none of the inputs.
func (files *reportFiles) open(flag, path string, inputs []string, render func(io.Writer) error) error {
	if path == "" {
		return nil
	}
	_, err := os.Lstat(path)
	f := &reportFile{render: render, unused: errors.Is(err, fs.ErrNotExist)}
	if f.File, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666); err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	for _, other := range *files {
		inputs = append([]string{other.Name()}, inputs...)
	}
	*files = append(*files, f)
	if f.info, err = f.Stat(); err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	for _, input := range inputs {
		if info, err := os.Stat(input); err == nil && info.Mode().IsRegular() && os.SameFile(info, f.info) {
			return fmt.Errorf("%s would overwrite %s, which another flag names; choose another path", flag, input)
		}
	}
	return nil
}

// write tries every file, whichever fails.
func (files reportFiles) write() (err error) {
	for _, f := range files {
		err = errors.Join(err, f.write())
	}
	return err
}

func (f *reportFile) write() error {
	var content bytes.Buffer
	if err := f.render(&content); err != nil {
		return err
	}
	if f.info.Mode().IsRegular() {
		if err := f.Truncate(0); err != nil {
			return err
		}
	}
	f.unused = false
	_, err := content.WriteTo(f.File)
	return errors.Join(err, f.Close())
}

func (files *reportFiles) close() {
	for _, f := range *files {
		_ = f.Close() // write has checked those that it closed
		if f.unused {
			_ = os.Remove(f.Name()) // an empty file is the worst that can stay
		}
	}
}
