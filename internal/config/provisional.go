package config

import (
	"google.golang.org/protobuf/proto"

	"neso/internal/pb"
)

// Provisional returns a copy of a configuration as written, with the defaults that do not
// depend on the model: what a library built for Triton expects to read as it initializes.
// Whatever is wrong with it is left for Complete to report.
func Provisional(written *pb.ModelConfig, desc Description) *pb.ModelConfig {
	d := newDraft("", "")
	d.cfg = written
	c := &completion{source: &d.source, draft: d, cfg: proto.CloneOf(written), desc: desc}
	_, _, _ = c.completeBatcher(), c.completeSequences(), c.completeInstanceGroups(Options{})
	c.completePinnedMemory()
	return c.cfg
}
