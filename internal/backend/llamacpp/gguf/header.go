package gguf

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"math/bits"
)

// A kind is the format's number for the type of a value.
type kind uint32

const (
	kindUint8 kind = iota
	kindInt8
	kindUint16
	kindInt16
	kindUint32
	kindInt32
	kindFloat32
	kindBool
	kindString
	kindArray
	kindUint64
	kindInt64
	kindFloat64
)

// widths has the kinds of fixed size.
var widths = map[kind]int{
	kindUint8: 1, kindInt8: 1, kindBool: 1, kindUint16: 2, kindInt16: 2,
	kindUint32: 4, kindInt32: 4, kindFloat32: 4, kindUint64: 8, kindInt64: 8, kindFloat64: 8,
}

const (
	maxKeys       = 1 << 16
	maxKeyLength  = 1<<16 - 1
	maxTensors    = 1 << 18
	maxNameLength = 1 << 10
	maxElements   = 1 << 26
	shortArray    = 512
)

// readHeader checks one file. An error is a predicate that lacks the file's name.
func readHeader(file io.ReaderAt, size int64) (Metadata, []Tensor, error) {
	s := newScanner(file, size, 64<<10)
	s.signature()
	tensorCount, keyCount := s.count("tensors", maxTensors), s.count("metadata keys", maxKeys)
	metadata := s.metadata(keyCount)
	alignment := uint32(defaultAlignment)
	if value, set := metadata[keyAlignment]; set {
		if alignment, _ = value.(uint32); bits.OnesCount32(alignment) != 1 {
			s.corrupt("%s is not a 32-bit power of two", keyAlignment)
		}
	}
	tensors := s.tensors(tensorCount, int64(alignment))
	return metadata, tensors, s.err
}

func (s *scanner) signature() {
	if s.size == 0 {
		s.fail(fmt.Errorf("%w: it is empty; download or copy it again", ErrTruncated))
	}
	start := s.take(int(min(s.size, 32)))
	if !bytes.HasPrefix(start, []byte(magic)[:min(len(start), len(magic))]) {
		s.fail(fmt.Errorf("%w: %s", ErrNotGGUF, identify(start)))
	}
	s.offset, s.ahead = 0, nil
	s.skip(uint64(len(magic)))
	switch v := uint32(s.number(4)); {
	case v >= oldestVersion && v <= version:
	case v == 1:
		s.fail(fmt.Errorf("%w: it has version 1 of GGUF, which llama.cpp no longer reads; get a newer file, or serve the original checkpoint", ErrUnsupported))
	case v != 0 && bits.ReverseBytes32(v) <= version:
		s.fail(fmt.Errorf("%w: it is for big-endian machines; get the little-endian file", ErrUnsupported))
	default:
		s.fail(fmt.Errorf("%w: it has version %d of GGUF, and Neso reads %d and %d; upgrade Neso, or download the file again", ErrUnsupported, v, oldestVersion, version))
	}
}

// identify says what a file that begins with these bytes is, and what to do about it.
func identify(start []byte) string {
	begins := func(prefix string) bool { return bytes.HasPrefix(start, []byte(prefix)) }
	switch {
	case begins("version https://git-lfs"):
		return "it is a Git LFS pointer; run `git lfs pull` to fetch the weights"
	case begins("lmgg"), begins("fmgg"), begins("tjgg"):
		return "it is in the older GGML format; get a GGUF of the model, or serve the original checkpoint"
	case len(start) > 9 && string(start[7:10]) == "\x00{\"":
		return "it is a safetensors file; name it model.safetensors, beside its config.json and tokenizer"
	case begins("<"), begins("{"):
		return "it is text, perhaps a web page or an error saved in its place; download it again"
	}
	return fmt.Sprintf("it begins with %q; download or copy it again", start[:min(len(start), 8)])
}

func (s *scanner) metadata(count int) Metadata {
	metadata := Metadata{}
	for i := 0; i < count && s.err == nil; i++ {
		key := s.text(maxKeyLength)
		if _, seen := metadata[key]; seen || key == "" {
			s.corrupt("the metadata key %.80q is empty or repeated", key)
		}
		metadata[key] = s.value(kind(s.number(4)))
	}
	return metadata
}

func (s *scanner) value(k kind) any {
	switch n := s.number(widths[k]); k {
	case kindUint8:
		return uint8(n)
	case kindInt8:
		return int8(n)
	case kindUint16:
		return uint16(n)
	case kindInt16:
		return int16(n)
	case kindUint32:
		return uint32(n)
	case kindInt32:
		return int32(n)
	case kindUint64:
		return n
	case kindInt64:
		return int64(n)
	case kindFloat32:
		return math.Float32frombits(uint32(n))
	case kindFloat64:
		return math.Float64frombits(n)
	case kindBool:
		return n != 0
	case kindString:
		return s.text(maxText)
	case kindArray:
		return s.array()
	}
	s.corrupt("at byte %d it has a value of the unknown type %d", s.offset, k)
	return nil
}

func (s *scanner) array() Array {
	k := kind(s.number(4))
	list := Array{Len: s.count("elements", maxElements)}
	switch width := widths[k]; {
	case k == kindString:
		for done := 0; done < list.Len && s.err == nil; done += markEvery {
			s.keep(8)
			list.marks = append(list.marks, s.offset)
			s.skipStrings(min(markEvery, list.Len-done))
		}
	case width == 0:
		s.corrupt("at byte %d it has a list of the unknown type %d", s.offset, k)
	case list.Len > shortArray:
		s.skip(uint64(list.Len * width))
	default:
		s.keep(int64(list.Len) * 24)
		for range list.Len {
			list.Values = append(list.Values, s.value(k))
		}
	}
	return list
}

// tensors reads the table, and checks that the data lies in its order and within the file.
func (s *scanner) tensors(count int, alignment int64) []Tensor {
	var tensors []Tensor
	var end int64 // of the data so far, from its start
	for len(tensors) < count && s.err == nil {
		t, offset := s.tensor()
		if start := alignUp(end, alignment); offset != uint64(start) || start > maxTensorBytes {
			s.corrupt("tensor %q is at offset %d, and should be at %d", t.Name, offset, start)
		}
		end = int64(offset) + t.Bytes()
		tensors = append(tensors, t)
	}
	if need := alignUp(s.offset, alignment) + end; count > 0 && need > s.size {
		s.fail(fmt.Errorf("%w: it has %d bytes of %d; download or copy it again", ErrTruncated, s.size, need))
	}
	return tensors
}

func (s *scanner) tensor() (t Tensor, offset uint64) {
	t.Name = s.text(maxNameLength)
	dimensions := s.number(4)
	if dimensions > maxDimensions {
		s.corrupt("tensor %q claims %d dimensions", t.Name, dimensions)
		return t, 0
	}
	t.Shape = make([]int64, dimensions)
	for i := range t.Shape {
		t.Shape[i] = int64(s.number(8))
	}
	t.Type, offset = Type(s.number(4)), s.number(8)
	if _, known := layouts[t.Type]; !known {
		s.fail(fmt.Errorf("%w: tensor %q has %v, which is withdrawn, newer than this llama.cpp, or a fork's; get another quantization, such as Q4_K_M", ErrUnsupported, t.Name, t.Type))
	} else if t.Bytes() < 0 {
		s.corrupt("tensor %q of %v has the impossible shape %v", t.Name, t.Type, t.Shape)
	}
	return t, offset
}
