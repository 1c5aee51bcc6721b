package gguf_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"neso/internal/backend/llamacpp/gguf"
	"neso/internal/backend/llamacpp/gguf/gguftest"
)

// spell lays out a file by hand: a string with its length before it, and numbers as they are.
func spell(parts ...any) []byte {
	var out []byte
	for _, part := range parts {
		if s, ok := part.(string); ok {
			out, part = binary.LittleEndian.AppendUint64(out, uint64(len(s))), []byte(s)
		}
		out, _ = binary.Append(out, binary.LittleEndian, part)
	}
	return out
}

func opening(tensors, keys uint64) []byte { return spell([]byte("GGUF"), uint32(3), tensors, keys) }

var (
	architecture = spell("general.architecture", uint32(8), "llama")
	vocabulary   = spell("tokenizer.ggml.tokens", uint32(9), uint32(8), uint64(2), "a", "bc")
)

func entry(name string, rowLength int64, kind uint32, offset uint64) []byte {
	return spell(name, uint32(2), rowLength, int64(2), kind, offset)
}

// withData pads a header, and adds so many bytes.
func withData(header []byte, n int) []byte { return append(header, make([]byte, -len(header)&31+n)...) }

func minimal() []byte {
	return withData(spell(opening(1, 2), architecture, vocabulary, entry("w", 4, 0, 0)), 32)
}

func read(t testing.TB, data []byte) (*gguf.Model, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model.gguf")
	if err := os.WriteFile(path, data, 0o644); err != nil {
		t.Fatal(err)
	}
	return gguf.Read(path)
}

func expectError(t *testing.T, err, kind error, words string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an error that %v, with %q", err, kind, words)
	}
}

func zeros(t gguf.Tensor) gguf.Source {
	return gguf.Source{Tensor: t, Data: func(w io.Writer) error {
		_, err := w.Write(make([]byte, t.Bytes()))
		return err
	}}
}

func TestWriteLaysOutTheFormat(t *testing.T) {
	var got bytes.Buffer
	err := gguf.Write(&got, gguf.Metadata{gguf.KeyTokens: []string{"a", "bc"}, gguf.KeyArchitecture: "llama"},
		[]gguf.Source{zeros(gguf.Tensor{Name: "w", Shape: []int64{4, 2}})})
	if diff := cmp.Diff(minimal(), got.Bytes()); err != nil || diff != "" {
		t.Errorf("error %v, and (-want +got):\n%s", err, diff)
	}
}

func TestWriteRefuses(t *testing.T) {
	short := zeros(gguf.Tensor{Name: "w", Shape: []int64{4}})
	short.Shape = []int64{5}
	for want, err := range map[string]error{
		"got 16 bytes, and needs 20": gguf.Write(io.Discard, nil, []gguf.Source{short}),
		"impossible shape":           gguf.Write(io.Discard, nil, []gguf.Source{{Tensor: gguf.Tensor{Shape: []int64{-1}}}}),
		"cannot write the int":       gguf.Write(io.Discard, gguf.Metadata{"k": 1}, nil),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestReadValues(t *testing.T) {
	m, err := read(t, withData(spell(opening(1, 10), architecture, vocabulary,
		"llama.block_count", uint32(10), uint64(2),
		"llama.attention.head_count_kv", uint32(9), uint32(5), uint64(3), []int32{2, 8, 0},
		"i8", uint32(1), int8(-1), "i16", uint32(3), int16(-2), "f32", uint32(6), float32(0.5),
		"f64", uint32(12), 0.25, "bool", uint32(7), true,
		"general.alignment", uint32(4), uint32(8),
		entry("w", 256, 12, 0)), 288))
	if err != nil {
		t.Fatal(err)
	}
	got := []any{
		m.Setting("block_count"), m.Setting("attention.head_count_kv"), m.Setting("absent"), m.Len(gguf.KeyTokens),
		m.Metadata["i8"], m.Metadata["i16"], m.Metadata["f32"], m.Metadata["f64"], m.Metadata["bool"],
		m.Tensors[0].Type.String(), m.Tensors[0].Bytes(),
	}
	want := []any{2, 8, 0, 2, int8(-1), int16(-2), float32(0.5), 0.25, true, "Q4_K", int64(288)}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func manyTokens(n int) []string {
	tokens := make([]string, n)
	for i := range tokens {
		tokens[i] = fmt.Sprint(i, strings.Repeat("é", i%7))
	}
	return tokens
}

func TestTokenText(t *testing.T) {
	tokens := manyTokens(20_000)
	tokens[300] = strings.Repeat("longer than the window", 5000)
	metadata := gguf.Metadata{gguf.KeyTokens: tokens}
	want := map[string]string{"absent": ""}
	for _, id := range []int{0, 255, 256, 300, 301, 19_999, 20_000} {
		metadata[fmt.Sprint(id)], want[fmt.Sprint(id)] = uint32(id), append(tokens, "")[id]
	}
	m, err := gguf.Read(gguftest.Write(t, t.TempDir(), gguftest.Options{Metadata: metadata})[0])
	if err != nil {
		t.Fatal(err)
	}
	for key, text := range want {
		if got, err := m.TokenText(key); got != text || err != nil {
			t.Errorf("token %s is %.40q (%v), want %.40q", key, got, err, text)
		}
	}
}

func TestBadFiles(t *testing.T) {
	versioned := func(v uint32) []byte { return spell([]byte("GGUF"), v, minimal()[8:]) }
	withKey := func(parts ...any) []byte {
		return withData(spell(opening(1, 3), architecture, vocabulary, spell(parts...), entry("w", 4, 0, 0)), 32)
	}
	withTensors := func(entries ...[]byte) []byte {
		return withData(spell(opening(uint64(len(entries)), 2), architecture, vocabulary, slices.Concat(entries...)), 64)
	}
	for _, c := range []struct {
		data  []byte
		kind  error
		words string
	}{
		{nil, gguf.ErrTruncated, `"model.gguf" is truncated: it is empty`},
		{minimal()[:len(minimal())-1], gguf.ErrTruncated, "223 bytes of 224"},
		{[]byte("version https://git-lfs.github.com/spec/v1\n"), gguf.ErrNotGGUF, "git lfs pull"},
		{[]byte("<!DOCTYPE html>"), gguf.ErrNotGGUF, "web page"},
		{[]byte("tjgg\x03\x00\x00\x00"), gguf.ErrNotGGUF, "older GGML format"},
		{spell(`{"w":{}}`), gguf.ErrNotGGUF, "safetensors"},
		{spell(`{"w":{}}` + strings.Repeat(" ", '<'-8)), gguf.ErrNotGGUF, "safetensors"},
		{[]byte("\x1b[2J"), gguf.ErrNotGGUF, `"\x1b[2J"`},
		{versioned(1), gguf.ErrUnsupported, "no longer reads"},
		{versioned(4), gguf.ErrUnsupported, "version 4"},
		{versioned(3 << 24), gguf.ErrUnsupported, "big-endian"},
		{opening(1<<40, 0), gguf.ErrCorrupt, "1099511627776 tensors"},
		{withKey(architecture), gguf.ErrCorrupt, "repeated"},
		{withKey("k", uint32(13)), gguf.ErrCorrupt, "unknown type 13"},
		{withKey("k", uint32(9), uint32(9), uint64(0)), gguf.ErrCorrupt, "list of the unknown type 9"},
		{withKey("k", uint32(9), uint32(8), uint64(1), ^uint64(0)), gguf.ErrCorrupt, "bytes of text"},
		{withKey("general.alignment", uint32(4), uint32(0)), gguf.ErrCorrupt, "power of two"},
		{withTensors(entry("w", 4, 31, 0)), gguf.ErrUnsupported, "type 31"},
		{withTensors(entry("w", 33, 8, 0)), gguf.ErrCorrupt, "Q8_0 has the impossible shape [33 2]"},
		{withTensors(entry("w", 1<<62, 0, 0)), gguf.ErrCorrupt, "impossible shape"},
		{withTensors(spell("w", uint32(5))), gguf.ErrCorrupt, "5 dimensions"},
		{withTensors(entry("v", 4, 0, 0), entry("w", 4, 0, 0)), gguf.ErrCorrupt, "should be at 32"},
		{withTensors(entry("w", 4, 0, 0), entry("w", 4, 0, 32)), gguf.ErrCorrupt, `"w" is repeated`},
		{withTensors(), gguf.ErrNotAModel, "no weights"},
		{withKey("general.type", uint32(8), "adapter"), gguf.ErrNotAModel, "LoRA"},
		{spell(opening(0, 1), "general.architecture", uint32(8), "clip"), gguf.ErrNotAModel, "projector"},
		{withData(spell(opening(1, 1), architecture, entry("w", 4, 0, 0)), 32), gguf.ErrNotAModel, "no vocabulary"},
	} {
		_, err := read(t, c.data)
		expectError(t, err, c.kind, c.words)
	}
}

func TestEveryPrefixIsTruncated(t *testing.T) {
	for n := range minimal() {
		err := gguf.CheckHeader(bytes.NewReader(minimal()[:n]), int64(n))
		expectError(t, err, gguf.ErrTruncated, "again")
	}
}

func TestCheckHeaderAcceptsAFirstPartWithoutWeights(t *testing.T) {
	for parts, want := range map[uint16]error{1: gguf.ErrNotAModel, 2: nil} {
		data := spell(opening(0, 3), architecture, vocabulary, "split.count", uint32(2), parts)
		if err := gguf.CheckHeader(bytes.NewReader(data), int64(len(data))); !errors.Is(err, want) {
			t.Errorf("the first of %d parts gives %v, want %v", parts, err, want)
		}
	}
}

func TestPipeIsNotOpened(t *testing.T) {
	path := filepath.Join(t.TempDir(), "model.gguf")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := gguf.Read(path)
	expectError(t, err, gguf.ErrNotGGUF, "special file")
}

func TestSplitModel(t *testing.T) {
	split := func(layers int) []string {
		return gguftest.Write(t, t.TempDir(), gguftest.Options{Parts: 3, Layers: layers})
	}
	paths := split(2)
	m, err := gguf.Read(paths[1])
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(m.Paths, paths) || len(m.Tensors) != 21 || m.Setting("block_count") != 2 {
		t.Errorf("got paths %v, %d tensors and %d layers", m.Paths, len(m.Tensors), m.Setting("block_count"))
	}

	for words, c := range map[string]struct {
		harm func(paths []string) error
		kind error
	}{
		`"model-00003-of-00003.gguf" is missing`:   {func(p []string) error { return os.Remove(p[2]) }, gguf.ErrMissingPart},
		`"model-00002-of-00003.gguf" is truncated`: {func(p []string) error { return os.Truncate(p[1], 5000) }, gguf.ErrTruncated},
		"is part 3 of 3 by its header":             {func(p []string) error { return os.Rename(p[2], p[1]) }, gguf.ErrMissingPart},
		"different sets":                           {func(p []string) error { return os.Rename(split(3)[2], p[2]) }, gguf.ErrCorrupt},
		"is part 1 of 3 by its header": {func(p []string) error {
			old := p[0]
			p[0] = filepath.Join(filepath.Dir(old), "model.gguf")
			return os.Rename(old, p[0])
		}, gguf.ErrMissingPart},
	} {
		paths := split(2)
		if err := c.harm(paths); err != nil {
			t.Fatal(err)
		}
		_, err := gguf.Read(paths[0])
		expectError(t, err, c.kind, words)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(minimal())
	f.Add(withData(spell(opening(2, 4), architecture, vocabulary, gguf.KeyBOS, uint32(4), uint32(1),
		"llama.block_count", uint32(9), uint32(0), uint64(1), uint8(1), entry("v", 32, 2, 0), entry("w", 1, 30, 64)), 68))
	f.Fuzz(func(t *testing.T, data []byte) {
		// Most inputs fail here, without the cost of a file.
		err := gguf.CheckHeader(bytes.NewReader(data), int64(len(data)))
		var m *gguf.Model
		if err == nil {
			m, err = read(t, data)
		}
		if err != nil {
			if strings.ContainsAny(err.Error(), "\n\x1b") {
				t.Errorf("the error %q has control characters", err)
			}
			return
		}
		left := int64(len(data))
		for _, tensor := range m.Tensors {
			if left -= tensor.Bytes(); tensor.Bytes() < 0 || left < 0 {
				t.Errorf("accepted %v in a file of %d bytes", tensor, len(data))
			}
		}
		if _, err := m.TokenText(gguf.KeyBOS); err != nil {
			t.Error(err)
		}
	})
}

// The vocabulary has the size of Llama 3's.
func BenchmarkRead(b *testing.B) {
	metadata := gguf.Metadata{gguf.KeyTokens: manyTokens(128_256), "tokenizer.ggml.merges": manyTokens(280_147)}
	path := gguftest.Write(b, b.TempDir(), gguftest.Options{Metadata: metadata})[0]
	for b.Loop() {
		if _, err := gguf.Read(path); err != nil {
			b.Fatal(err)
		}
	}
}
