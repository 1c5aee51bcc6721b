package gguf

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"neso/internal/lazy"
)

var partName = lazy.Regexp(`(?s)^(.*)-(\d{5})-of-(\d{5})\.gguf$`)

// Parts lists the files of the model that path belongs to, by its name alone: all of a set
// such as model-00001-of-00003.gguf, in order, or else just path.
func Parts(path string) []string {
	match := partName().FindStringSubmatch(path)
	if match == nil {
		return []string{path}
	}
	number, _ := strconv.Atoi(match[2])
	count, _ := strconv.Atoi(match[3])
	if number < 1 || number > count {
		return []string{path}
	}
	parts := make([]string, count)
	for i := range parts {
		parts[i] = fmt.Sprintf("%s-%05d-of-%05d.gguf", match[1], i+1, count)
	}
	return parts
}

// Read checks that path, or the set that it is a part of, is a whole language model.
// It reads headers only. GGUF has no checksum, so damaged weights go unnoticed.
func Read(path string) (*Model, error) {
	m := &Model{Paths: Parts(path)}
	for i, part := range m.Paths {
		if err := m.readPart(i); err != nil {
			return nil, fmt.Errorf("%q %w", filepath.Base(part), err)
		}
	}
	if err := m.check(); err != nil {
		return nil, fmt.Errorf("%q %w", filepath.Base(m.Paths[0]), err)
	}
	return m, nil
}

// CheckHeader checks a model's first or only file, which has size bytes. It reads only the header
// and up to 64 KiB after it, and may read bytes again. An error lacks the file's name before it.
func CheckHeader(file io.ReaderAt, size int64) error {
	metadata, tensors, err := readHeader(file, size)
	if err != nil {
		return err
	}
	parts, _ := metadata.Int(keySplitCount)
	if what := metadata.otherPurpose(len(tensors) > 0 || parts > 1); what != "" {
		return fmt.Errorf("%w: %s", ErrNotAModel, what)
	}
	return nil
}

func (m *Model) readPart(index int) error {
	// Opening a pipe would block.
	info, err := os.Stat(m.Paths[index])
	switch {
	case errors.Is(err, fs.ErrNotExist) && len(m.Paths) > 1:
		return fmt.Errorf("%w: the model is split into %d files; put them all in one folder", ErrMissingPart, len(m.Paths))
	case err != nil:
		return fmt.Errorf("cannot be read: %w", err)
	case !info.Mode().IsRegular():
		return fmt.Errorf("%w: it is a folder or a special file", ErrNotGGUF)
	}
	file, err := os.Open(m.Paths[index])
	if err != nil {
		return fmt.Errorf("cannot be read: %w", err)
	}
	defer file.Close()
	metadata, tensors, err := readHeader(file, info.Size())
	if err != nil {
		return err
	}

	number, _ := metadata.Int(keySplitNumber)
	count, _ := metadata.Int(keySplitCount)
	if count = max(count, 1); number != int64(index) || count != int64(len(m.Paths)) {
		return fmt.Errorf("is part %d of %d by its header, so a part %w or misnamed; keep all parts in one folder, with names like model-%05d-of-%05d.gguf",
			number+1, count, ErrMissingPart, number+1, count)
	}
	if index == 0 {
		m.Metadata = metadata
	}
	m.Size += info.Size()
	if m.Tensors = append(m.Tensors, tensors...); len(m.Tensors) > maxTensors {
		return fmt.Errorf("%w: the parts claim over %d tensors; download them again", ErrCorrupt, maxTensors)
	}
	return nil
}

// check looks at what only the whole model shows.
func (m *Model) check() error {
	if what := m.otherPurpose(len(m.Tensors) > 0); what != "" {
		return fmt.Errorf("%w: %s", ErrNotAModel, what)
	}
	if want, ok := m.Int(keySplitTensors); ok && len(m.Paths) > 1 && want != int64(len(m.Tensors)) {
		return fmt.Errorf("%w: its parts hold %d tensors of %d, so they come from different sets; download them again", ErrCorrupt, len(m.Tensors), want)
	}
	seen := make(map[string]bool, len(m.Tensors))
	for _, t := range m.Tensors {
		if seen[t.Name] {
			return fmt.Errorf("%w: tensor %q is repeated; download or copy it again", ErrCorrupt, t.Name)
		}
		seen[t.Name] = true
	}
	return nil
}

func (m Metadata) otherPurpose(hasWeights bool) string {
	switch purpose := m.String("general.type"); {
	case purpose == "adapter":
		return "it is a LoRA adapter; merge it into its base model, and serve that"
	case purpose == "mmproj", m.Architecture() == "clip":
		return "it is a projector for images or audio; serve the model that it comes with"
	case purpose == "imatrix":
		return "it is an importance matrix; serve the model that it comes with"
	case m.Architecture() == "":
		return "it names no architecture; get a GGUF that was made for llama.cpp"
	case !hasWeights:
		return "it has no weights; get the whole model"
	case m.Len(KeyTokens) == 0:
		return "it has no vocabulary; get a GGUF that was made for llama.cpp"
	}
	return ""
}
