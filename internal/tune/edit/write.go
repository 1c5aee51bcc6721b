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
		fd := fields.Get(i)
		name, value := fd.TextName(), m.Get(fd)
		switch {
		// Left out, a max_batch_size of 0 could be inferred to be more.
		case !m.Has(fd) && name != "max_batch_size":
		case fd.IsMap():
			var entries []string
			for key, entry := range value.Map().Range {
				entries = append(entries, fmt.Sprintf("%s { %s %s }", name, fieldOf(fd.MapKey(), key.Value()), fieldOf(fd.MapValue(), entry)))
			}
			slices.Sort(entries)
			written = append(written, entries...)
		case fd.IsList():
			items := make([]string, value.List().Len())
			for j := range items {
				items[j] = valueOf(fd, value.List().Get(j))
			}
			if fd.Message() == nil {
				written = append(written, name+": [ "+strings.Join(items, ", ")+" ]")
			} else {
				written = append(written, name+" [\n  "+strings.Join(items, ",\n  ")+"\n]")
			}
		default:
			written = append(written, fieldOf(fd, value))
		}
	}
	return written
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
