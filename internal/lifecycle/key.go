package lifecycle

import (
	"crypto/sha256"
	"fmt"

	"google.golang.org/protobuf/proto"

	"neso/internal/config"
	"neso/internal/gpu"
	"neso/internal/pb"
	"neso/internal/repository"
)

// A key is equal for two loads of a version that would give the same result.
type key struct {
	weights   weightsKey
	config    [sha256.Size]byte
	placement string
}

// A weightsKey is equal for two loads that can share a backend's model.
type weightsKey struct {
	dir    string
	files  repository.Stamp
	config [sha256.Size]byte
}

// keyOf looks at the files as they are now.
func (p *plan) keyOf(version int64) key {
	return key{weightsKey{p.folder.Dir, repository.StampVersion(p.folder.Dir, version), p.opening}, p.whole, placementOf(p.draft.Config())}
}

func digests(cfg *pb.ModelConfig) (opening, whole [sha256.Size]byte) {
	cfg = proto.CloneOf(cfg)
	digest := func() [sha256.Size]byte {
		encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(cfg) // the parser admits only what encodes
		return sha256.Sum256(encoded)
	}
	cfg.VersionPolicy = nil
	whole = digest()
	cfg.InstanceGroup = nil
	return digest(), whole
}

// sharesWeights reports whether one open model can serve both keys. A backend chooses its
// runtime, and a language model its cards, as it opens.
func (k key) sharesWeights(other key) bool {
	return k.weights == other.weights && (k.placement == other.placement || !gpu.Present())
}

// placementOf is equal for two configurations, as written, that ask the same of cards.
func placementOf(cfg *pb.ModelConfig) string {
	var listed [][]int32
	for _, group := range cfg.GetInstanceGroup() {
		if group.GetKind() != pb.ModelInstanceGroup_KIND_CPU {
			listed = append(listed, group.GetGpus())
		}
	}
	if len(cfg.GetInstanceGroup()) == 0 {
		listed = [][]int32{nil}
	}
	return fmt.Sprint(config.GPUWishOf(cfg), listed)
}
