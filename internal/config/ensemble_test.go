package config

import (
	"strings"
	"testing"

	"neso/internal/pb"
)

// pipeline has one field a line, so that tests can name the lines.
const pipeline = `platform: "ensemble"
max_batch_size: 4
input { name: "text" data_type: TYPE_FP32 dims: 3 }
output { name: "scores" data_type: TYPE_FP32 dims: 3 }
ensemble_scheduling {
step { model_name: "a" model_version: -1
input_map { key: "IN" value: "text" }
output_map { key: "OUT" value: "middle" } }
step { model_name: "b" model_version: 1
input_map { key: "IN" value: "middle" }
output_map { key: "OUT" value: "scores" } }
}
`

const (
	plainMember     = `max_batch_size: 8 input { name: "IN" data_type: TYPE_FP32 dims: 3 } output { name: "OUT" data_type: TYPE_FP32 dims: 3 } `
	decoupledMember = plainMember + "model_transaction_policy { decoupled: true } "
	optionalInput   = `input { name: "MORE" data_type: TYPE_FP32 dims: 3 optional: true } `
)

func loadEnsemble(t *testing.T, text, a, b string) (*pb.ModelConfig, []string, error) {
	t.Helper()
	d, err := parse(text)
	if err != nil {
		t.Fatal(err)
	}
	if err := d.Resolve("m", defaults); err != nil {
		return nil, nil, err
	}
	if d, err = d.WithMembers([]*pb.ModelConfig{reference(t, a), reference(t, b)}); err != nil {
		return nil, nil, err
	}
	return d.Complete(Description{}, defaults)
}

func TestEnsembleErrors(t *testing.T) {
	for _, c := range []struct{ old, new, want string }{
		{`platform: "ensemble"`, `backend: "ensemble"`, "c:1: an ensemble has a platform and no backend" + reads + `platform: "ensemble"`},
		{`"ensemble"`, `"onnxruntime_onnx"`, "c:1: platform 'onnxruntime_onnx' does not go with ensemble_scheduling"},
		{"max_batch_size: 4", "instance_group { count: 2 }", "c:2: an ensemble has no instances, and so no instance_group"},
		{"max_batch_size: 4", "model_warmup { }", "c:2: an ensemble has no instances, and so no model_warmup"},
		{pipeline, "ensemble_scheduling { }", "c:1: ensemble_scheduling has no step"},
		{`input { name: "text" data_type: TYPE_FP32 dims: 3 }`, "", "c:5: an ensemble must declare its own input and output"},
		{`"text" data_type: TYPE_FP32`, `"text"`, "c:3: input 'text' has no data_type"},
		{`model_name: "b"`, "", "c:9: step 2 has no model_name"},
		{"model_version: 1", "model_version: -2", "c:9: step 2 (model 'b') asks for version -2"},
		{`input_map { key: "IN" value: "middle" }`, "", "c:9: step 2 (model 'b') has no input_map"},
		{`output_map { key: "OUT" value: "middle" }`, "", "c:6: step 1 (model 'a') has no output_map"},
		{` value: "text"`, "", "c:7: an input_map entry of step 1 (model 'a') lacks its key or its value"},
		{`value: "scores"`, `value: "middle"`, "c:11: step 2 (model 'b') writes tensor 'middle', which step 1 (model 'a') already does"},
		{`value: "scores"`, `value: "text"`, "c:11: step 2 (model 'b') writes tensor 'text', which is an input"},
		{`"IN" value: "middle"`, `"IN" value: "midle"`, "no step's output" + reads + `input_map { key: "IN" value: "middle" }`},
		{`"IN" value: "middle"`, `"IN" value: "hidden_state"`, "c:10: step 2 (model 'b') reads tensor 'hidden_state', which is no input of the ensemble and no step's output; the tensors are 'middle', 'scores', 'text'"},
		{`name: "scores"`, `name: "score"`, "c:4: output 'score' is not written by any step" + reads + `output { name: "scores"`},
		{`key: "IN" value: "text"`, `key: "text" value: "IN"`, `c:7: an input_map entry of step 1 (model 'a') is the wrong way round: ` + mapDirection + `; write: key: "IN" value: "text"`},
		{`key: "OUT" value: "scores"`, `key: "scores" value: "OUT"`, "c:11: an output_map entry of step 2 (model 'b') is the wrong way round"},
		{`value: "text"`, `value: "scores"`, "c:6: the steps form a cycle: step 1 (model 'a') needs step 2 (model 'b') needs step 1 (model 'a')"},
		{"max_batch_size: 4", `input { name: "spare" }`, "c:2: input 'spare' is not used"},
		{`"IN" value: "middle"`, `"IN" value: "text"`, "c:8: tensor 'middle' of step 1 (model 'a') is unused"},

		{"max_batch_size: 4", "max_batch_size: 9", "c:2: the ensemble allows batches of 9, but step 1 (model 'a') only allows 8" + reads + "max_batch_size: 8"},
		{`"IN" value: "text"`, `"in" value: "text"`, "c:7: step 1 (model 'a') has no input 'in', only 'IN'" + reads + `input_map { key: "IN"`},
		{`"OUT" value: "scores"`, `"Y" value: "scores"`, "c:11: step 2 (model 'b') has no output 'Y', only 'OUT'"},
		{`"text" data_type: TYPE_FP32`, `"text" data_type: TYPE_INT8`, "c:7: tensor 'text' has an inconsistent data type: TYPE_INT8 from the ensemble's input, but TYPE_FP32 as input 'IN' of step 1 (model 'a')"},
		{"dims: 3 }\nens", "dims: 5 }\nens", "c:4: tensor 'scores' has an inconsistent shape: [-1,3] from step 2 (model 'b'), but [-1,5] as the ensemble's output"},
	} {
		_, _, err := loadEnsemble(t, strings.Replace(pipeline, c.old, c.new, 1), plainMember, plainMember)
		checkContains(t, err, c.want)
	}
}

func TestEnsembleMembers(t *testing.T) {
	unbatched := strings.Replace(plainMember, "max_batch_size: 8", "", 1)
	for member, want := range map[string]string{
		unbatched: "",
		strings.ReplaceAll(unbatched, "dims: 3", "dims: [-1, 3]"):   "",
		strings.ReplaceAll(plainMember, "dims: 3", "dims: -1"):      "",
		plainMember + optionalInput:                                 "",
		strings.ReplaceAll(unbatched, "dims: 3", "dims: [-1, 4]"):   "inconsistent shape: [-1,3] from step 1 (model 'a'), but [-1,4] as input 'IN'",
		strings.ReplaceAll(plainMember, "dims: 3", "dims: [-1, 3]"): "inconsistent shape",
		plainMember + `input { name: "MASK" }`:                      "c:9: input 'MASK' of step 2 (model 'b') is not mapped to any ensemble tensor",
	} {
		if _, _, err := loadEnsemble(t, pipeline, plainMember, member); want != "" {
			checkContains(t, err, want)
		} else if err != nil {
			t.Errorf("%s: %v", member, err)
		}
	}
	reshaped := strings.Replace(pipeline, "dims: 3", "dims: [1, 3] reshape { shape: 3 }", 2)
	if _, _, err := loadEnsemble(t, reshaped, plainMember, plainMember); err != nil {
		t.Error(err)
	}
}

func TestAnEnsembleIsDecoupledIfAMemberIs(t *testing.T) {
	cfg, warnings, err := loadEnsemble(t, pipeline, decoupledMember, plainMember)
	if err != nil || !cfg.GetModelTransactionPolicy().GetDecoupled() || len(warnings) > 0 {
		t.Errorf("got %v, %q, %v", cfg.GetModelTransactionPolicy(), warnings, err)
	}
	cfg, warnings, err = loadEnsemble(t, pipeline+"model_transaction_policy { decoupled: true }", plainMember, plainMember)
	if err != nil || cfg.GetModelTransactionPolicy().GetDecoupled() {
		t.Errorf("got %v, %v", cfg.GetModelTransactionPolicy(), err)
	}
	checkEqual(t, warnings, []string{"c:13: decoupled has no effect: an ensemble is decoupled only if a member is"})

	mixed := strings.Replace(pipeline, "model_version: 1", `model_version: 1 input_map { key: "MORE" value: "text" }`, 1)
	_, _, err = loadEnsemble(t, mixed, decoupledMember, plainMember+optionalInput)
	checkContains(t, err, "c:9: tensor 'text' comes once a request, but 'middle' comes with each response of step 1 (model 'a')")
}

func TestIdleFieldsOfAnEnsemble(t *testing.T) {
	text := strings.NewReplacer(`platform: "ensemble"`, `runtime: "x"`, "model_version: 1", `model_version: 1 model_namespace: "n"`).Replace(pipeline) +
		`parameters { key: "neso.pin" value { string_value: "true" } } parameters { key: "neso.isolate" value { string_value: "true" } }`
	cfg, warnings, err := loadEnsemble(t, text, plainMember, plainMember)
	if err != nil {
		t.Fatal(err)
	}
	checkEqual(t, cfg.GetPlatform(), "ensemble")
	checkEqual(t, warnings, []string{
		"c:1: runtime has no effect on an ensemble; set it on the members",
		"c:13: parameter 'neso.isolate' has no effect on an ensemble; set it on the members",
		"c:9: model_namespace has no effect: a member is sought in the ensemble's repository first, then in the others",
	})
}
