package library

import (
	"log/slog"
	"strings"
	"testing"

	"neso/internal/backend"
	"neso/internal/native/triton"
	"neso/internal/pb"
)

func TestPreferredGroups(t *testing.T) {
	cpu, gpu := triton.Group{Kind: triton.KindCPU, Count: 2}, triton.Group{Kind: triton.KindGPU}
	for name, c := range map[string]struct {
		preferred       []triton.Group
		written         []*pb.ModelInstanceGroup
		hasCards        bool
		wantGPU, warned bool
		wantInstances   int
	}{
		"none":                 {wantGPU: true},
		"the CPU":              {preferred: []triton.Group{cpu, gpu}, hasCards: true, wantInstances: 2},
		"a card":               {preferred: []triton.Group{gpu, cpu}, hasCards: true, wantGPU: true, wantInstances: 2},
		"a card, with none":    {preferred: []triton.Group{gpu, cpu}, wantInstances: 2},
		"the user wants cards": {preferred: []triton.Group{cpu}, written: []*pb.ModelInstanceGroup{{Kind: pb.ModelInstanceGroup_KIND_GPU}}, wantGPU: true, wantInstances: 2},
		"KIND_MODEL":           {preferred: []triton.Group{{Kind: triton.KindModel}}, wantGPU: true, warned: true},
		"two on a card":        {preferred: []triton.Group{{Kind: triton.KindGPU, Count: 2}}, hasCards: true, wantGPU: true, warned: true},
	} {
		var log strings.Builder
		spec := backend.Spec{Config: &pb.ModelConfig{InstanceGroup: c.written}, Log: slog.New(slog.NewTextHandler(&log, nil))}
		got := describe(spec, c.preferred, func() bool { return c.hasCards })
		if got.GPU != c.wantGPU || got.DefaultInstances != c.wantInstances || (log.Len() > 0) != c.warned {
			t.Errorf("%s: GPU %t, %d instances, log %q", name, got.GPU, got.DefaultInstances, &log)
		}
	}
}
