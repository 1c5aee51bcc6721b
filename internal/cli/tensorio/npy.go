package tensorio

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"neso/client"
	"neso/internal/infer"
	"neso/internal/tensor"
)

const npyMagic = "\x93NUMPY"

var npyCodes = map[client.DataType]string{
	client.Bool: "b1", client.FP16: "f2", client.FP32: "f4", client.FP64: "f8",
	client.Int8: "i1", client.Int16: "i2", client.Int32: "i4", client.Int64: "i8",
	client.Uint8: "u1", client.Uint16: "u2", client.Uint32: "u4", client.Uint64: "u8",
}

// NumPy writes the keys in order.
var npyHeader = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^\{'descr': *'([<>|=])([biufSU])(\d{1,8})', *'fortran_order': *(True|False), *'shape': *\(([\d, ]*)\)`)
})

type npyArray struct {
	code               string // a letter
	size               int    // of an element, in bytes
	bigEndian, fortran bool
	shape              tensor.Shape
	data               []byte
}

func parseNPY(content []byte) (a npyArray, _ error) {
	rest, ok := bytes.CutPrefix(content, []byte(npyMagic))
	if !ok || len(rest) < 6 || rest[0] < 1 || rest[0] > 3 {
		return a, errors.New("it is not an .npy file of version 1 to 3; write it with numpy.save")
	}
	start, length := 4, int64(binary.LittleEndian.Uint16(rest[2:]))
	if rest[0] > 1 {
		start, length = 6, int64(binary.LittleEndian.Uint32(rest[2:]))
	}
	if rest = rest[start:]; length > int64(len(rest)) {
		return a, errors.New("it is cut short; write it again")
	}
	header := npyHeader().FindStringSubmatch(string(rest[:length]))
	if header == nil {
		return a, fmt.Errorf("expected an array of numbers or strings, got %s; convert it with astype", infer.Quote(strings.TrimSpace(string(rest[:length]))))
	}
	a = npyArray{code: header[2], bigEndian: header[1] == ">", fortran: header[4] == "True", data: rest[length:]}
	if a.size, _ = strconv.Atoi(header[3]); a.code == "U" {
		a.size *= 4
	}
	for field := range strings.FieldsSeq(strings.ReplaceAll(header[5], ",", " ")) {
		dimension, _ := strconv.ParseInt(field, 10, 64) // one that is too large is refused below
		a.shape = append(a.shape, dimension)
	}
	if count, ok := a.shape.Elements(); !ok || a.size == 0 || len(a.data)%a.size != 0 || int64(len(a.data)/a.size) != count {
		return a, fmt.Errorf("its %d bytes of data do not fill the shape %v; write it again", len(a.data), a.shape)
	}
	return a, nil
}

// normalize makes the data little-endian and row-major.
func (a *npyArray) normalize() {
	if unit := a.size; a.bigEndian && a.code != "S" {
		if a.code == "U" {
			unit = 4
		}
		for element := range slices.Chunk(a.data, unit) {
			slices.Reverse(element)
		}
	}
	if !a.fortran {
		return
	}
	rows := make([]byte, len(a.data))
	for from := range int64(len(a.data) / a.size) {
		to, rest := int64(0), from
		for _, dimension := range a.shape {
			to, rest = to*dimension+rest%dimension, rest/dimension
		}
		copy(rows[int(to)*a.size:], a.data[int(from)*a.size:][:a.size])
	}
	a.data = rows
}

// fromNPY converts numbers by the rules for those in JSON, so one that does not fit is refused.
func fromNPY(kind client.DataType, content []byte) (client.Tensor, error) {
	a, err := parseNPY(content)
	if err != nil {
		return client.Tensor{}, err
	}
	a.normalize()
	t := client.Tensor{Shape: a.shape, Data: a.data}
	for candidate, code := range npyCodes {
		if code == a.code+strconv.Itoa(a.size) {
			t.Type = candidate
		}
	}
	if a.code == "S" || a.code == "U" {
		t.Type, t.Data = client.Bytes, a.strings()
	}
	switch {
	case t.Type == kind:
		return t, nil
	case t.Type == "" || t.Type == client.Bytes || kind == client.Bytes:
		return t, fmt.Errorf("expected %s, got NumPy's type %s%d; convert it with astype", kind, a.code, a.size)
	}
	converted, err := fromJSON(kind, []byte("["+strings.Join(spell(t, 64), ",")+"]"))
	if err != nil {
		return t, fmt.Errorf("converting its %s to %s: %w", t.Type, kind, err)
	}
	converted.Shape = a.shape
	return converted, nil
}

// strings drops the zeros with which NumPy pads each element.
func (a *npyArray) strings() (data []byte) {
	for element := range slices.Chunk(a.data, a.size) {
		if a.code == "U" {
			var text []byte
			for character := range slices.Chunk(element, 4) {
				text = utf8.AppendRune(text, rune(binary.LittleEndian.Uint32(character)))
			}
			element = text
		}
		data = tensor.AppendString(data, bytes.TrimRight(element, "\x00"))
	}
	return data
}

func (in *Inputs) addNPZ(content []byte) error {
	archive, err := zip.NewReader(bytes.NewReader(content), int64(len(content)))
	if err != nil {
		return err
	}
	for _, file := range archive.File {
		declared, err := in.find(strings.TrimSuffix(file.Name, ".npy"))
		if err != nil {
			return err
		}
		var t client.Tensor
		array, err := fs.ReadFile(archive, file.Name)
		if err == nil {
			t, err = fromNPY(declared.Type, array)
		}
		if err := in.add(declared, t, err); err != nil {
			return err
		}
	}
	return nil
}

// NPZ returns the tensors as a file for numpy.load. NumPy has no BF16, which becomes FP32.
func NPZ(tensors []client.Tensor) ([]byte, error) {
	var file bytes.Buffer
	archive := zip.NewWriter(&file)
	for _, t := range tensors {
		content, err := toNPY(t)
		if err != nil {
			return nil, fmt.Errorf("output %s: %w", infer.Quote(t.Name), err)
		}
		entry, err := archive.CreateHeader(&zip.FileHeader{Name: t.Name + ".npy"})
		if err == nil {
			_, err = entry.Write(content)
		}
		if err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return file.Bytes(), err
}

func toNPY(t client.Tensor) ([]byte, error) {
	code, data := npyCodes[t.Type], t.Data
	switch t.Type {
	case client.BF16:
		code, data = "f4", nil
		for half := range slices.Chunk(t.Data, 2) {
			data = append(data, 0, 0, half[0], half[1])
		}
	case client.Bytes:
		width := 1
		for element := range tensor.Strings(t.Data) {
			if width = max(width, len(element)); bytes.HasSuffix(element, []byte{0}) {
				return nil, errors.New("an element ends with a zero byte, which NumPy would drop; use --raw or --json")
			}
		}
		code, data = "S"+strconv.Itoa(width), nil
		for element := range tensor.Strings(t.Data) {
			data = append(append(data, element...), make([]byte, width-len(element))...)
		}
	}
	header := "{'descr': '<" + code + "', 'fortran_order': False, 'shape': ("
	var dimensions []byte
	for _, dimension := range t.Shape {
		dimensions = append(strconv.AppendInt(dimensions, dimension, 10), ',')
	}
	header += string(dimensions) + "), }"
	const before = len(npyMagic) + 4
	header += strings.Repeat(" ", 63-(before+len(header))%64) + "\n"
	return slices.Concat(binary.LittleEndian.AppendUint16([]byte(npyMagic+"\x01\x00"), uint16(len(header))), []byte(header), data), nil
}
