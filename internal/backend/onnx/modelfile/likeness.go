package modelfile

import (
	"crypto/sha256"
	"slices"

	"google.golang.org/protobuf/proto"

	"neso/internal/pb/onnxpb"
)

// weightTypes are the element types that serve as neither an index nor a size: the
// floats, and the integers of up to 8 bits that quantised models use.
var weightTypes = []int32{1, 2, 3, 10, 11, 16, 21, 22}

// Likeness is the same for outlines whose models differ at most in the values of their
// weights. It is empty if the outline has left out anything else.
func Likeness(outline *onnxpb.Model) string {
	for _, t := range slices.Concat(outline.GetGraph().GetInitializer(), innerTensors(outline)) {
		if t != nil && !isWhole(t) && (!slices.Contains(weightTypes, t.GetDataType()) || t.OmittedBytes == nil && t.GetDataLocation() == 0) {
			return ""
		}
	}
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(outline)
	if err != nil {
		return ""
	}
	sum := sha256.Sum256(encoded)
	return string(sum[:])
}

// isWhole reports whether an outline has a tensor's elements. Those of floats that are
// not raw are among its unknown fields.
func isWhole(t *onnxpb.Tensor) bool {
	return t.OmittedBytes == nil && t.GetDataLocation() == 0 && (slices.Contains(t.GetDims(), 0) ||
		len(t.GetRawData())+len(t.GetInt32Data())+len(t.GetInt64Data())+len(t.ProtoReflect().GetUnknown()) > 0)
}
