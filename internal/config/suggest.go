package config

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"neso/internal/infer"
	"neso/internal/lazy"
	"neso/internal/pb"
	"neso/internal/spelling"
)

// fieldSynonyms gives the field meant by a word that spelling cannot lead to.
var fieldSynonyms = map[string]string{
	"shape": "dims", "dims": "shape", "dimensions": "dims",
	"type": "data_type", "dtype": "data_type",
	"batch_size": "max_batch_size", "labels": "label_filename", "label_file": "label_filename",
	"max_queue_delay": "max_queue_delay_microseconds", "warmup": "model_warmup",
}

// enumSynonyms does the same for values, which frameworks name differently.
var enumSynonyms = map[string]string{
	"FLOAT": "FP32", "FLOAT32": "FP32", "FLOAT16": "FP16", "HALF": "FP16", "BFLOAT16": "BF16",
	"FLOAT64": "FP64", "DOUBLE": "FP64", "BYTES": "STRING", "STR": "STRING",
	"INT": "INT32", "LONG": "INT64", "BOOLEAN": "BOOL", "CUDA": "GPU",
}

var subscript = lazy.Regexp(`\[[^\]]*\]`)

// unknownField explains a name that the message at path lacks. fix is the name
// to write in its place, if there is one.
func unknownField(md protoreflect.MessageDescriptor, path, name string) (cause, fix string) {
	cause = "unknown field " + infer.Quote(name)
	if path != "" {
		cause += " in " + printable(subscript().ReplaceAllString(path, ""))
	}
	var names []string
	for i := range md.Fields().Len() {
		names = append(names, md.Fields().Get(i).TextName())
	}
	if synonym := fieldSynonyms[name]; slices.Contains(names, synonym) {
		return cause, synonym
	}
	homes := homesOf(name)
	// A real field in the wrong place is likelier than a misspelling of several letters.
	if fix = spelling.Nearest(name, names); fix != "" && (len(homes) == 0 || spelling.Distance(name, fix) <= 1) {
		return cause, fix
	}
	switch {
	case md.IsMapEntry():
		return cause + "; " + entryForm(md), ""
	case slices.Contains(homes, ""):
		return cause + "; it belongs at the top level, so move it or close the block before it", ""
	case len(homes) > 0:
		// The nearest home is one within the block that the field is in.
		within := subscript().ReplaceAllString(path, "")
		i := slices.IndexFunc(homes, func(home string) bool { return strings.HasPrefix(home, within) })
		blocks := strings.Split(homes[max(i, 0)], ".")
		return fmt.Sprintf("%s; it belongs in: %s { %s ...%s", cause, strings.Join(blocks, " { "), name, strings.Repeat(" }", len(blocks))), ""
	case len(names) == 0:
		return cause + ", which takes no fields", ""
	default:
		return cause + "; the fields here are " + strings.Join(names, ", "), ""
	}
}

func entryForm(entry protoreflect.MessageDescriptor) string {
	key, value := `"NAME"`, `"TEXT"`
	if entry.Fields().ByName("key").Kind() != protoreflect.StringKind {
		key = "1"
	}
	if md := entry.Fields().ByName("value").Message(); md != nil {
		value = fmt.Sprintf("{ %s: ... }", md.Fields().Get(0).Name())
	}
	return fmt.Sprintf("an entry is written as: { key: %s value: %s }", key, value)
}

// homesOf lists the paths of the blocks that have a field, shallowest first.
func homesOf(name string) []string {
	var homes []string
	var visit func(md protoreflect.MessageDescriptor, path string)
	visit = func(md protoreflect.MessageDescriptor, path string) {
		for i := range md.Fields().Len() {
			fd := md.Fields().Get(i)
			if fd.TextName() == name {
				homes = append(homes, path)
			}
			if fd.Message() != nil {
				visit(fd.Message(), join(path, fd.TextName()))
			}
		}
	}
	visit((*pb.ModelConfig)(nil).ProtoReflect().Descriptor(), "")
	depth := func(path string) int { return strings.Count(path, ".") }
	slices.SortStableFunc(homes, func(a, b string) int { return depth(a) - depth(b) })
	return homes
}

func enumNames(ed protoreflect.EnumDescriptor) []string {
	var names []string
	for i := range ed.Values().Len() {
		if name := string(ed.Values().Get(i).Name()); name != pb.DataType_TYPE_INVALID.String() {
			names = append(names, name)
		}
	}
	return names
}

// enumMeant returns the value that text was meant to be, or "".
func enumMeant(ed protoreflect.EnumDescriptor, text string) string {
	upper := strings.ToUpper(text)
	word := upper[strings.LastIndexAny(upper, "_.")+1:]
	if synonym, ok := enumSynonyms[word]; ok {
		word = synonym
	}
	names := enumNames(ed)
	for _, name := range names {
		if _, bare, _ := strings.Cut(name, "_"); bare != "" && (bare == upper || bare == word) {
			return name
		}
	}
	return spelling.Nearest(upper, names)
}
