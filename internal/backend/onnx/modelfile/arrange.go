package modelfile

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"neso/internal/infer"
	"neso/internal/pb/onnxpb"
)

const (
	// alignment is a page. Kernels load packed weights with aligned instructions,
	// and the runtime aligns only those above 1 MiB.
	alignment = 4096
	// Writes of whole huge pages let the page cache hold the file in those.
	writeSize = 4 << 20
)

// A Layout gives the sizes of the two parts of a file from Arrange.
type Layout struct {
	// Raw is the weights as the graph has them, and Packed the copies that follow.
	Raw, Packed int64
}

// Arrange copies the external data of a model that the runtime saved, in which raw
// and packed weights alternate, into a file that has all the raw ones first, in
// order of use. It points the model at that file, by name.
func Arrange(model *onnxpb.Model, from io.ReaderAt, to io.Writer, name string) (Layout, error) {
	var tensors []*onnxpb.Tensor
	for _, graph := range graphs(model) {
		dropDuplicates(graph)
		tensors = append(tensors, inOrderOfUse(graph)...)
	}
	tensors = slices.DeleteFunc(tensors, func(t *onnxpb.Tensor) bool { return !isExternal(t) })

	// Hiding the file's ReadFrom keeps all writes in the buffer's size.
	m := &mover{from: from, to: bufio.NewWriterSize(struct{ io.Writer }{to}, writeSize), moved: map[extent]int64{}}
	for _, t := range tensors {
		_, at := locate(t)
		packed := slices.DeleteFunc(t.GetExternalData(), func(entry *onnxpb.Tensor_Entry) bool { return !isPacked(entry) })
		t.ExternalData = append([]*onnxpb.Tensor_Entry{
			{Key: new("location"), Value: &name},
			{Key: new("offset"), Value: new(strconv.FormatInt(m.move(at), 10))},
			{Key: new("length"), Value: new(strconv.FormatInt(at.length, 10))},
		}, packed...)
	}
	raw := m.size
	for _, t := range tensors {
		for _, entry := range t.GetExternalData() {
			if isPacked(entry) {
				entry.Value = new(m.movePacked(entry.GetValue()))
			}
		}
	}
	return Layout{Raw: raw, Packed: m.size - raw}, cmp.Or(m.err, m.to.Flush())
}

func isPacked(entry *onnxpb.Tensor_Entry) bool { return strings.HasPrefix(entry.GetKey(), "prepacked") }

// dropDuplicates keeps the last initializer of each name. The runtime saves a
// subgraph's twice, and then refuses its own file.
func dropDuplicates(graph *onnxpb.Graph) {
	last := map[string]*onnxpb.Tensor{}
	for _, t := range graph.GetInitializer() {
		last[t.GetName()] = t
	}
	graph.Initializer = slices.DeleteFunc(graph.Initializer, func(t *onnxpb.Tensor) bool { return last[t.GetName()] != t })
}

func inOrderOfUse(graph *onnxpb.Graph) []*onnxpb.Tensor {
	firstUse := map[string]int{}
	for i, node := range slices.Backward(graph.GetNode()) {
		for _, input := range node.GetInput() {
			firstUse[input] = i
		}
	}
	return slices.SortedStableFunc(slices.Values(graph.GetInitializer()), func(a, b *onnxpb.Tensor) int {
		return cmp.Compare(firstUse[a.GetName()], firstUse[b.GetName()])
	})
}

// A mover appends extents to a file, each once. It stops at its first error.
type mover struct {
	from  io.ReaderAt
	to    *bufio.Writer
	moved map[extent]int64
	size  int64
	err   error
}

// move returns the extent's new offset.
func (m *mover) move(at extent) int64 {
	offset, done := m.moved[at]
	if done || m.err != nil {
		return offset
	}
	padding := -m.size & (alignment - 1)
	_, _ = m.to.Write(make([]byte, padding)) // the writer repeats its error
	_, m.err = io.CopyN(m.to, io.NewSectionReader(m.from, at.offset, at.length), at.length)
	offset = m.size + padding
	m.moved[at], m.size = offset, offset+at.length
	return offset
}

// movePacked moves the buffers of an entry "key|offset;length;checksum|...".
func (m *mover) movePacked(entry string) string {
	parts := strings.Split(entry, "|")
	for i, buffer := range parts[1:] {
		var at extent
		var checksum string
		if _, err := fmt.Sscanf(buffer, "%d;%d;%s", &at.offset, &at.length, &checksum); err != nil {
			m.err = infer.Errorf(infer.Unsupported, "ONNX Runtime saved packed weights in an unknown form, %s", infer.Quote(entry))
		}
		parts[i+1] = fmt.Sprintf("%d;%d;%s", m.move(at), at.length, checksum)
	}
	return strings.Join(parts, "|")
}
