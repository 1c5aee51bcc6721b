package diff

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/perf/kserve"
	"neso/internal/tensor"
)

// compareMetadata finds what would make a client of A wrong about B. How a model is run,
// such as its platform or its instances, may differ.
func (c *comparison) compareMetadata() {
	a, b := c.models[0], c.models[1]
	configs := a.Config != nil && b.Config != nil
	ofA, ofB := contract(a, configs), contract(b, configs)
	both := maps.Clone(ofA)
	maps.Copy(both, ofB)
	for _, field := range slices.Sorted(maps.Keys(both)) {
		if ofA[field] != ofB[field] {
			c.result.Differences = append(c.result.Differences, Difference{Kind: MetadataKind, Field: field, A: cmp.Or(ofA[field], absent), B: cmp.Or(ofB[field], absent)})
		}
	}
	switch rowsA, rowsB := a.Config.GetMaxBatchSize(), b.Config.GetMaxBatchSize(); {
	case !configs:
		c.note("a side gives no config, so batch sizes, sequences and streaming are not compared")
	case rowsB < rowsA:
		c.result.Differences = append(c.result.Differences, Difference{Kind: MetadataKind, Field: "max_batch_size", A: fmt.Sprint(rowsA), B: fmt.Sprint(rowsB)})
	case rowsB > rowsA:
		c.note(fmt.Sprintf("max_batch_size is %d on A and %d on B", rowsA, rowsB))
	}
	if onA, onB := a.Metadata.GetPlatform(), b.Metadata.GetPlatform(); onA != onB {
		c.note(fmt.Sprintf("the platform is %s on A and %s on B", infer.Quote(onA), infer.Quote(onB)))
	}
	if onA, onB := versions(a), versions(b); onA != onB && a.Version == "" && b.Version == "" {
		c.note(fmt.Sprintf("the versions are %s on A and %s on B; each side's highest is compared", infer.Quote(onA), infer.Quote(onB)))
	}
	if a.Config.GetResponseCache().GetEnable() || b.Config.GetResponseCache().GetEnable() {
		c.note("a response cache may answer in the model's place, and so hide its latency and any nondeterminism")
	}
}

// contract lists what a model's clients rely on, by field.
func contract(m *kserve.Model, withConfig bool) map[string]string {
	fields := map[string]string{}
	for role, tensors := range map[string][]*pb.ModelMetadataResponse_TensorMetadata{"input": m.Metadata.GetInputs(), "output": m.Metadata.GetOutputs()} {
		for _, t := range tensors {
			fields[role+" "+infer.Quote(t.GetName())] = t.GetDatatype() + " " + tensor.Shape(t.GetShape()).String()
		}
	}
	if !withConfig {
		return fields
	}
	for _, input := range m.Config.GetInput() {
		if input.GetOptional() {
			fields["input "+infer.Quote(input.GetName())] += ", optional"
		}
	}
	fields["decoupled"], fields["sequence_batching"] = fmt.Sprint(m.Decoupled()), fmt.Sprint(m.Stateful())
	return fields
}

func versions(m *kserve.Model) string {
	return strings.Join(slices.Sorted(slices.Values(m.Metadata.GetVersions())), ",")
}

func hasInput(m *kserve.Model, name string) bool {
	return slices.ContainsFunc(m.Metadata.GetInputs(), func(t *pb.ModelMetadataResponse_TensorMetadata) bool { return t.GetName() == name })
}
