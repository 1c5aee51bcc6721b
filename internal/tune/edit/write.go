package edit

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"neso/internal/pb"
)

// writeOut returns the text of a configuration that was completed from nothing. It leaves
// out what any server fills in for itself, such as the cards of this machine.
//
// prototext varies its spacing on purpose, and writes a line for each dimension.
func writeOut(served *pb.ModelConfig) []byte {
	cfg := proto.CloneOf(served)
	cfg.VersionPolicy, cfg.InstanceGroup, cfg.Optimization = nil, nil, nil
	if batcher := cfg.GetDynamicBatching(); slices.Equal(batcher.GetPreferredBatchSize(), []int32{cfg.GetMaxBatchSize()}) {
		batcher.PreferredBatchSize = nil
	}
	return []byte(strings.Join(fieldsOf(cfg.ProtoReflect()), "\n") + "\n")
}

func fieldsOf(m protoreflect.Message) []string {
	var written []string
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		// Left out, a max_batch_size of 0 could be inferred to be more.
		if fd := fields.Get(i); m.Has(fd) || fd.TextName() == "max_batch_size" {
			written = append(written, mentionsOf(fd, m.Get(fd))...)
		}
	}
	return written
}

// mentionsOf writes a field: once for each entry of a map, and otherwise once.
func mentionsOf(fd protoreflect.FieldDescriptor, value protoreflect.Value) (written []string) {
	switch name := fd.TextName(); {
	case fd.IsMap():
		for key, entry := range value.Map().Range {
			written = append(written, fmt.Sprintf("%s { %s %s }", name, fieldOf(fd.MapKey(), key.Value()), fieldOf(fd.MapValue(), entry)))
		}
		slices.Sort(written)
		return written
	case fd.IsList():
		items := make([]string, value.List().Len())
		for i := range items {
			items[i] = valueOf(fd, value.List().Get(i))
		}
		if fd.Message() == nil {
			return []string{name + ": [ " + strings.Join(items, ", ") + " ]"}
		}
		return []string{name + " [\n  " + strings.Join(items, ",\n  ") + "\n]"}
	default:
		return []string{fieldOf(fd, value)}
	}
}

func fieldOf(fd protoreflect.FieldDescriptor, value protoreflect.Value) string {
	if fd.Message() != nil {
		return fd.TextName() + " " + valueOf(fd, value)
	}
	return fd.TextName() + ": " + valueOf(fd, value)
}

func valueOf(fd protoreflect.FieldDescriptor, value protoreflect.Value) string {
	switch v := value.Interface().(type) {
	case protoreflect.Message:
		return strings.Join(slices.Concat([]string{"{"}, fieldsOf(v), []string{"}"}), " ")
	case protoreflect.EnumNumber:
		if named := fd.Enum().Values().ByNumber(v); named != nil {
			return string(named.Name())
		}
	case string:
		return strconv.Quote(v)
	}
	return value.String()
}
