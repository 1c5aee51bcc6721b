package llamacpp

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	"neso/internal/backend/llamacpp/generator"
	"neso/internal/gpu"
	"neso/internal/llm"
	"neso/internal/pb"
)

// ofThree is config.GPUsOf for one group, on a machine with three cards.
func ofThree(cfg *pb.ModelConfig) (cards []*gpu.Device) {
	ordinals := cfg.GetInstanceGroup()[0].GetGpus()
	if len(ordinals) == 0 {
		ordinals = []int32{0, 1, 2}
	}
	for _, ordinal := range ordinals {
		cards = append(cards, &gpu.Device{Ordinal: int(ordinal)})
	}
	return cards
}

func TestCopiesArePlacedByGroupAndSplitMode(t *testing.T) {
	for _, c := range []struct{ groups, parameters, want string }{
		{"", "", "{[0 1 2] 0 false []}"},
		{"", "split_mode none", "{[0] 0 false []}{[1] 0 false []}{[2] 0 false []}"},
		{"{gpus: [2, 0] count: 3}", "tensor_split 3,1 gpu_layers 20", "{[2 0] 20 false [3 1]}"},
		{"{gpus: [0, 1]}, {gpus: 2}, {gpus: 2}", "split_mode tensor", "{[0 1] 0 true []}{[2] 0 true []}"},
		{"{gpus: 0 passive: true}, {gpus: 1}", "", "{[1] 0 false []}"},
		{"", "tensor_split 1,1", "has 2 shares, but the model is on GPUs [0 1 2]; give one for each"},
		{"", "tensor_split 1,1,1 split_mode none", "remove one of them"},
		{"", "tensor_split 1,NaN,1", "a positive number for each card, such as 3,1"},
		{"", "split_mode row", "expected one of layer, tensor, none"},
	} {
		spec, got := newSpec(t, strings.Fields(c.parameters)...), ""
		var groups pb.ModelConfig
		must(t, prototext.Unmarshal([]byte("instance_group ["+c.groups+"]"), &groups))
		s, err := withSettings(nil).readSettings(spec)
		if err == nil {
			copies, placeErr := s.split.place(&groups, ofThree)
			for _, offload := range copies {
				got += fmt.Sprint(*offload)
			}
			err = placeErr
		}
		if err == nil && got != c.want || err != nil && !strings.HasSuffix(err.Error(), c.want) {
			t.Errorf("%+v: got %s, %v", c, got, err)
		}
	}
}

func TestRequestsGoToTheLeastBusyCopyAndReportsCoverAll(t *testing.T) {
	a, b := &replica{Generator: new(generator.Generator)}, &replica{Generator: new(generator.Generator)}
	rs := &replicas{all: []*replica{a, b}}
	first, _ := rs.take()
	second, done := rs.take()
	done()
	if third, _ := rs.take(); first != a.Generator || second != b.Generator || third != b.Generator {
		t.Errorf("the copies have %d and %d requests", a.requests, b.requests)
	}

	var last llm.Report
	keep := func(r llm.Report) { last = r }
	rs.reporter(a, keep)(llm.Report{GeneratedTokens: 5, Running: 2, CacheSize: 256})
	rs.reporter(b, keep)(llm.Report{GeneratedTokens: 7, Running: 1, CacheSize: 512})
	if last.GeneratedTokens != 7 || last.Running != 3 || last.CacheSize != 768 {
		t.Errorf("got %+v", last)
	}
}
