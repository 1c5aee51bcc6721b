package edit

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"neso/internal/pb"
)

// Rewrite edits a configuration's text until it says want. Its comments stay, and so does
// the layout of what is the same.
func Rewrite(text []byte, want *pb.ModelConfig) ([]byte, error) {
	d, err := open(want.GetName(), text)
	if err != nil {
		return nil, err
	}
	d.match(root, d.Config.ProtoReflect(), want.ProtoReflect())
	if len(d.values(root, "max_batch_size")) == 0 {
		d.set(root, "max_batch_size", "0") // left out, it could be inferred to be more
	}
	if d.err == nil && !proto.Equal(d.Config, want) {
		return nil, fmt.Errorf("%s cannot be edited in place; write each of its fields once", d.name)
	}
	return d.bytes(text)
}

// match edits a block that says have.
func (d *document) match(block path, have, want protoreflect.Message) {
	fields := have.Descriptor().Fields()
	for i := range fields.Len() {
		fd := fields.Get(i)
		name, was, is := fd.TextName(), have.Get(fd), want.Get(fd)
		written := len(d.values(block, name))
		switch {
		case have.Has(fd) == want.Has(fd) && was.Equal(is):
		case !want.Has(fd):
			d.remove(block, name)
		case fd.IsMap() && fd.MapKey().Kind() == protoreflect.StringKind && isSubset(is.Map(), was.Map()):
			for j := range slices.Backward(d.values(block, name)) {
				if !is.Map().Has(protoreflect.ValueOfString(d.scalar(block.at(name, j), "key")).MapKey()) {
					d.removeValue(block, name, j)
				}
			}
		case fd.IsList() && fd.Message() != nil && written == is.List().Len():
			for j := range written {
				d.match(block.at(name, j), was.List().Get(j).Message(), is.List().Get(j).Message())
			}
		case fd.Cardinality() != protoreflect.Repeated && fd.Message() == nil:
			d.set(block, name, valueOf(fd, is))
		case fd.Cardinality() != protoreflect.Repeated && written == 1:
			d.match(block.at(name, 0), was.Message(), is.Message())
		default:
			d.remove(block, name)
			for _, mention := range mentionsOf(fd, is) {
				d.add(block, mention)
			}
		}
	}
}

func isSubset(some, all protoreflect.Map) bool {
	for key, value := range some.Range {
		if !value.Equal(all.Get(key)) {
			return false
		}
	}
	return true
}
