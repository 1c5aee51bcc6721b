package convert

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"neso/internal/backend/llamacpp/gguf"
)

// The format's own limit.
const maxHeader = 100_000_000

var storedTypes = map[string]gguf.Type{"F32": gguf.F32, "F16": gguf.F16, "BF16": gguf.BF16}

// A stored is a tensor in a safetensors file.
type stored struct {
	Type    string   `json:"dtype"`
	Shape   []int64  `json:"shape"`
	Offsets [2]int64 `json:"data_offsets"`

	name, shard string
	data        *io.SectionReader
}

// read fills p from the tensor's data.
func (s *stored) read(p []byte, offset int64) error {
	_, err := s.data.ReadAt(p, offset)
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%q shrank while it was read; load the model again once it is copied", s.shard)
	}
	return err
}

// weights are the open shards of a checkpoint.
type weights struct {
	// Names lack the "model." that a checkpoint with an output head puts before most.
	tensors map[string]*stored
	files   []*os.File
}

func openWeights(dir string, shards []string) (*weights, error) {
	w := &weights{tensors: map[string]*stored{}}
	for _, name := range shards {
		file, size, err := open(dir, name)
		if err != nil {
			w.close()
			return nil, err
		}
		w.files = append(w.files, file)
		if err := w.add(name, file, size); err != nil {
			w.close()
			return nil, fmt.Errorf("%q %w; download or copy it again", name, err)
		}
	}
	return w, nil
}

func (w *weights) close() {
	for _, file := range w.files {
		file.Close()
	}
}

func (w *weights) add(shard string, file io.ReaderAt, size int64) error {
	header, err := readShardHeader(file, size)
	if err != nil {
		return err
	}
	var table map[string]json.RawMessage
	if err := json.Unmarshal(header, &table); err != nil {
		return fmt.Errorf("has a corrupt header: %w", err)
	}
	delete(table, "__metadata__")
	start := int64(8 + len(header))
	var end int64
	for name, entry := range table {
		s := &stored{name: name, shard: shard}
		if json.Unmarshal(entry, s) != nil || s.Offsets[0] < 0 || s.Offsets[1] < s.Offsets[0] {
			return fmt.Errorf("has a corrupt entry for tensor %.200q", name)
		}
		key := strings.TrimPrefix(name, "model.")
		if other := w.tensors[key]; other != nil {
			return fmt.Errorf("repeats tensor %.200q of %q", name, other.shard)
		}
		s.data = io.NewSectionReader(file, start+s.Offsets[0], s.Offsets[1]-s.Offsets[0])
		w.tensors[key], end = s, max(end, s.Offsets[1])
	}
	if end > size-start {
		return fmt.Errorf("is truncated: it has %d bytes of %d", size, uint64(start)+uint64(end))
	}
	return nil
}

func readShardHeader(file io.ReaderAt, size int64) ([]byte, error) {
	var start [9]byte
	_, err := file.ReadAt(start[:], 0)
	length := binary.LittleEndian.Uint64(start[:])
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, fmt.Errorf("cannot be read: %w", err)
	case err == nil && (length > maxHeader || start[8] != '{'):
		return nil, fmt.Errorf("is not a safetensors file: it begins with %q", start[:8])
	case err != nil || int64(length) > size-8:
		return nil, fmt.Errorf("is truncated: its %d bytes end within the header", size)
	}
	header := make([]byte, length)
	if _, err := file.ReadAt(header, 8); err != nil {
		return nil, fmt.Errorf("cannot be read: %w", err)
	}
	return header, nil
}
