package config

import (
	"fmt"
	"maps"
	"slices"

	"neso/internal/infer"
	"neso/internal/pb"
)

const (
	ensemblePlatform = "ensemble"
	stepsPath        = "ensemble_scheduling.step"
)

// resolveEnsemble makes the checks that need no member, so that a wrong
// configuration loads none.
func (d *Draft) resolveEnsemble() error {
	cfg := d.cfg
	switch {
	case cfg.GetBackend() != "":
		return d.fixf("backend", `platform: "ensemble"`, "an ensemble has a platform and no backend")
	case cfg.GetPlatform() != "" && cfg.GetPlatform() != ensemblePlatform:
		return d.fixf("platform", `platform: "ensemble"`, "platform %s does not go with ensemble_scheduling", infer.Quote(cfg.GetPlatform()))
	}
	cfg.Platform = ensemblePlatform
	for _, field := range []struct {
		name  string
		count int
	}{
		{"instance_group", len(cfg.GetInstanceGroup())},
		{"model_warmup", len(cfg.GetModelWarmup())},
		{"batch_input", len(cfg.GetBatchInput())},
		{"batch_output", len(cfg.GetBatchOutput())},
	} {
		if field.count > 0 {
			return d.errorf(field.name, "an ensemble has no instances, and so no %s; move it to the members' configurations", field.name)
		}
	}
	steps := stepsOf(cfg)
	if len(steps) == 0 {
		return d.errorf("ensemble_scheduling", "ensemble_scheduling has no step; add one for each model that it runs")
	}
	for _, s := range steps {
		if err := d.checkStep(s); err != nil {
			return err
		}
	}
	return d.checkGraph(steps)
}

func (d *Draft) checkStep(s step) error {
	switch {
	case s.GetModelName() == "":
		return d.errorf(s.path, "step %d has no model_name", s.number)
	case s.GetModelVersion() < infer.Latest:
		return d.fixf(s.path+".model_version", "model_version: -1", "%v asks for version %d, and only -1 means the latest", s, s.GetModelVersion())
	case len(s.inputs) == 0:
		return d.errorf(s.path, `%v has no input_map; add: input_map { key: "MODEL_INPUT" value: "ENSEMBLE_TENSOR" }`, s)
	case len(s.outputs) == 0:
		return d.errorf(s.path, `%v has no output_map; add: output_map { key: "MODEL_OUTPUT" value: "ENSEMBLE_TENSOR" }`, s)
	}
	for _, m := range slices.Concat(s.inputs, s.outputs) {
		if m.theirs == "" || m.ours == "" {
			return d.errorf(m.path, "an %s_map entry of %v lacks its key or its value; %s", m.kind, s, mapDirection)
		}
	}
	return nil
}

// completeEnsemble warns of the fields that only a backend would read.
func (c *completion) completeEnsemble() error {
	idle := func(isSet bool, path string) {
		if isSet {
			c.warnf(path, "%s has no effect on an ensemble; set it on the members", subscript().ReplaceAllString(path, ""))
		}
	}
	cfg := c.cfg
	idle(cfg.GetDefaultModelFilename() != "", "default_model_filename")
	idle(cfg.GetRuntime() != "", "runtime")
	idle(cfg.GetModelOperations() != nil, "model_operations")
	idle(cfg.GetOptimization().GetGraph() != nil, "optimization.graph")
	idle(cfg.GetOptimization().GetExecutionAccelerators() != nil, "optimization.execution_accelerators")
	for i, input := range cfg.GetInput() {
		idle(input.GetAllowRaggedBatch(), index("input", i)+".allow_ragged_batch")
	}
	for _, key := range slices.Sorted(maps.Keys(cfg.GetParameters())) {
		if key != OwnPrefix+"pin" {
			c.warnf(index("parameters", key), "parameter %s has no effect on an ensemble; set it on the members", infer.Quote(key))
		}
	}
	for _, s := range stepsOf(cfg) {
		if s.GetModelNamespace() != "" {
			c.warnf(s.path+".model_namespace", "model_namespace has no effect: a member is sought in the ensemble's repository first, then in the others")
		}
	}
	return nil
}

// A step is one of an ensemble's, with its maps in a fixed order.
type step struct {
	*pb.ModelEnsembling_Step
	number          int // from 1
	path            string
	inputs, outputs []mapping
}

func (s step) String() string {
	return fmt.Sprintf("step %d (model %s)", s.number, infer.Quote(s.GetModelName()))
}

// A mapping ties a member's tensor to one of the ensemble's.
type mapping struct {
	kind, path   string // kind is "input" or "output"
	theirs, ours string
}

const mapDirection = "the key is the member's name for the tensor, and the value is the ensemble's"

func stepsOf(cfg *pb.ModelConfig) []step {
	var steps []step
	for i, s := range cfg.GetEnsembleScheduling().GetStep() {
		path := index(stepsPath, i)
		steps = append(steps, step{s, i + 1, path, mappingsOf(path, "input", s.GetInputMap()), mappingsOf(path, "output", s.GetOutputMap())})
	}
	return steps
}

func mappingsOf(stepPath, kind string, entries map[string]string) []mapping {
	var all []mapping
	for _, theirs := range slices.Sorted(maps.Keys(entries)) {
		all = append(all, mapping{kind, index(stepPath+"."+kind+"_map", theirs), theirs, entries[theirs]})
	}
	return all
}

func (s *source) errBackwards(in step, m mapping) error {
	return s.errorf(m.path, "an %s_map entry of %v is the wrong way round: %s; write: %s",
		m.kind, in, mapDirection, printable(fmt.Sprintf("key: %q value: %q", m.ours, m.theirs)))
}
