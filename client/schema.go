package client

import (
	_ "embed"
	"encoding/json"
	"sync"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
)

// schemaFiles describes proto/, and make generate writes it. Generated messages would register
// their names for the whole program, which panics if it has Triton's stubs too.
//
//go:embed schema.binpb
var schemaFiles []byte

var schema = sync.OnceValues(func() (*protoregistry.Files, error) {
	var set descriptorpb.FileDescriptorSet
	if err := proto.Unmarshal(schemaFiles, &set); err != nil {
		return nil, err
	}
	return protodesc.NewFiles(&set)
})

// controlMessages returns a method's request with the given fields, and an empty response.
func controlMessages(name string, fields map[string]any) (in, out *dynamicpb.Message, _ error) {
	files, err := schema()
	if err != nil {
		return nil, nil, err
	}
	found, err := files.FindDescriptorByName("inference.GRPCInferenceService." + protoreflect.FullName(name))
	if err != nil {
		return nil, nil, err
	}
	method := found.(protoreflect.MethodDescriptor)
	in, out = dynamicpb.NewMessage(method.Input()), dynamicpb.NewMessage(method.Output())
	if fields == nil {
		return in, out, nil
	}
	text, err := json.Marshal(fields)
	if err != nil {
		return nil, nil, err
	}
	return in, out, protojson.Unmarshal(text, in)
}

// plainMessage gives a message the form that it has over HTTP. protojson would quote 64-bit numbers.
func plainMessage(m protoreflect.Message) map[string]any {
	object, fields := map[string]any{}, m.Descriptor().Fields()
	for i := range fields.Len() {
		f := fields.Get(i)
		switch value := m.Get(f); {
		case f.HasPresence() && !m.Has(f):
		case f.IsMap():
			entries := map[string]any{}
			for key, entry := range value.Map().Range {
				entries[key.String()] = plainValue(f.MapValue(), entry)
			}
			object[f.TextName()] = entries
		case f.IsList():
			items := make([]any, value.List().Len())
			for j := range items {
				items[j] = plainValue(f, value.List().Get(j))
			}
			object[f.TextName()] = items
		default:
			object[f.TextName()] = plainValue(f, value)
		}
	}
	return object
}

func plainValue(f protoreflect.FieldDescriptor, value protoreflect.Value) any {
	if f.Message() != nil {
		return plainMessage(value.Message())
	}
	if f.Enum() != nil {
		if named := f.Enum().Values().ByNumber(value.Enum()); named != nil {
			return named.Name()
		}
	}
	return value.Interface()
}
