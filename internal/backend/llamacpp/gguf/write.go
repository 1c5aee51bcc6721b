package gguf

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"slices"
)

// A Source is a tensor to be written.
type Source struct {
	Tensor
	// Data writes exactly Tensor.Bytes bytes. It is called once, when their turn comes.
	Data func(io.Writer) error
}

// Write streams a file to out; the same arguments give the same bytes. A value is a uint16,
// uint32, int32, uint64, float32, bool or string, or a slice of int32, float32 or string.
func Write(out io.Writer, metadata Metadata, tensors []Source) error {
	w := &writer{out: bufio.NewWriterSize(out, 256<<10)}
	if err := w.header(metadata, tensors); err != nil {
		return err
	}
	for _, t := range tensors {
		start := w.written
		if err := t.Data(w); err != nil {
			return err
		}
		if got := w.written - start; got != t.Bytes() {
			return fmt.Errorf("tensor %q got %d bytes, and needs %d", t.Name, got, t.Bytes())
		}
		w.pad()
	}
	return w.out.Flush()
}

// A writer drops errors, as bufio keeps the first for Flush.
type writer struct {
	out     *bufio.Writer
	written int64
	scratch []byte
}

func (w *writer) Write(p []byte) (int, error) {
	w.written += int64(len(p))
	return w.out.Write(p)
}

// put writes numbers and slices of them.
func (w *writer) put(values ...any) {
	for _, value := range values {
		w.scratch, _ = binary.Append(w.scratch[:0], binary.LittleEndian, value)
		_, _ = w.Write(w.scratch)
	}
}

func (w *writer) text(s string) {
	w.scratch = append(binary.LittleEndian.AppendUint64(w.scratch[:0], uint64(len(s))), s...)
	_, _ = w.Write(w.scratch)
}

func (w *writer) pad() { w.put(make([]byte, alignUp(w.written, defaultAlignment)-w.written)) }

func (w *writer) header(metadata Metadata, tensors []Source) error {
	w.put([]byte(magic), uint32(version), uint64(len(tensors)), uint64(len(metadata)))
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		w.text(key)
		if !w.value(metadata[key]) {
			return fmt.Errorf("cannot write the %T of metadata key %q", metadata[key], key)
		}
	}
	var offset int64
	for _, t := range tensors {
		if t.Bytes() < 0 {
			return fmt.Errorf("tensor %q of %v has the impossible shape %v", t.Name, t.Type, t.Shape)
		}
		w.text(t.Name)
		w.put(uint32(len(t.Shape)), t.Shape, t.Type, offset)
		offset += alignUp(t.Bytes(), defaultAlignment)
	}
	w.pad()
	return nil
}

func (w *writer) value(value any) bool {
	switch v := value.(type) {
	case uint16:
		w.put(kindUint16, v)
	case uint32:
		w.put(kindUint32, v)
	case int32:
		w.put(kindInt32, v)
	case uint64:
		w.put(kindUint64, v)
	case float32:
		w.put(kindFloat32, v)
	case bool:
		w.put(kindBool, v)
	case string:
		w.put(kindString)
		w.text(v)
	case []int32:
		w.put(kindArray, kindInt32, uint64(len(v)), v)
	case []float32:
		w.put(kindArray, kindFloat32, uint64(len(v)), v)
	case []string:
		w.put(kindArray, kindString, uint64(len(v)))
		for _, s := range v {
			w.text(s)
		}
	default:
		return false
	}
	return true
}
