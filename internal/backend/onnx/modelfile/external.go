package modelfile

import (
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	"neso/internal/infer"
	"neso/internal/pb/onnxpb"
	"neso/internal/tensor"
)

// An extent is a run of bytes in a file.
type extent struct{ offset, length int64 }

// elementBits is the size of an element, by TensorProto.DataType.
var elementBits = map[int32]int64{
	1: 32, 2: 8, 3: 8, 4: 16, 5: 16, 6: 32, 7: 64, 9: 8, 10: 16, 11: 64, 12: 32, 13: 64, 14: 64, 15: 128,
	16: 16, 17: 8, 18: 8, 19: 8, 20: 8, 21: 4, 22: 4, 23: 4, 24: 8, 25: 2, 26: 2,
}

func isExternal(t *onnxpb.Tensor) bool { return t.GetDataLocation() == 1 }

// locate says where an external tensor's elements are.
func locate(t *onnxpb.Tensor) (file string, at extent) {
	elements, _ := tensor.Shape(t.GetDims()).Elements()
	at.length = (elements*elementBits[t.GetDataType()] + 7) / 8 // the length may be left out
	for _, entry := range t.GetExternalData() {
		number, _ := strconv.ParseInt(entry.GetValue(), 10, 63) // the runtime refuses what is not one
		switch key := entry.GetKey(); {
		case key == "location":
			file = path.Clean(entry.GetValue())
		case key == "offset":
			at.offset = number
		case key == "length" && number != 0:
			at.length = number
		}
	}
	return file, at
}

// ExternalFiles maps each file that holds the model's external data to the size
// that it must at least have. The names are clean, and relative to the model's folder.
func ExternalFiles(model *onnxpb.Model) map[string]int64 {
	files := map[string]int64{}
	for _, t := range slices.Concat(model.GetGraph().GetInitializer(), innerTensors(model)) {
		if isExternal(t) {
			file, at := locate(t)
			files[file] = max(files[file], at.offset+at.length)
		}
	}
	return files
}

// NeedsDetaching reports whether Detach would change the model.
func NeedsDetaching(model *onnxpb.Model) bool {
	return slices.ContainsFunc(innerTensors(model), isExternal) ||
		slices.ContainsFunc(locations(model), func(entry *onnxpb.Tensor_Entry) bool {
			return entry.GetValue() != path.Clean(entry.GetValue())
		})
}

// Detach lets the runtime load a model without opening its external files, given
// their contents by the names of ExternalFiles. The runtime takes only the main
// graph's initializers from memory, so other tensors move into the graph. They
// borrow their bytes from files.
func Detach(model *onnxpb.Model, files map[string][]byte) error {
	for _, entry := range locations(model) {
		entry.Value = new(path.Clean(entry.GetValue()))
	}
	for _, t := range innerTensors(model) {
		if !isExternal(t) {
			continue
		}
		file, at := locate(t)
		if size := int64(len(files[file])); at.offset < 0 || at.length < 0 || at.length > size-at.offset {
			return fmt.Errorf("tensor %s lies outside %s; export the model again", infer.Quote(t.GetName()), infer.Quote(file))
		}
		t.RawData, t.ExternalData, t.DataLocation = files[file][at.offset:][:at.length], nil, nil
	}
	return nil
}

// locations lists the entries that name the files of the main graph's initializers.
func locations(model *onnxpb.Model) (entries []*onnxpb.Tensor_Entry) {
	for _, t := range model.GetGraph().GetInitializer() {
		for _, entry := range t.GetExternalData() {
			if entry.GetKey() == "location" {
				entries = append(entries, entry)
			}
		}
	}
	return entries
}

// ReadToServe returns a model's outline and ExternalFiles, which lie within its folder. Its
// errors name the file and the fix.
func ReadToServe(path string) (outline *onnxpb.Model, external map[string]int64, err error) {
	if outline, err = ReadOutline(path); errors.Is(err, ErrMalformed) {
		return nil, nil, fmt.Errorf("%s: %w; copy or export it again", path, err)
	} else if err != nil {
		return nil, nil, err
	}
	external = ExternalFiles(outline)
	for name := range external {
		if !filepath.IsLocal(name) {
			return nil, nil, fmt.Errorf("%s keeps weights in %s: that is outside its folder; export it with the data beside the model", path, infer.Quote(name))
		}
	}
	return outline, external, nil
}
