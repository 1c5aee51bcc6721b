package config

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"neso/internal/pb"
	"neso/internal/tensor"
)

func floats(name string, shape ...int64) TensorSpec {
	return TensorSpec{Name: name, Type: tensor.FP32, Shape: shape}
}

func model(output TensorSpec, inputs ...TensorSpec) Description {
	return Description{Inputs: inputs, Outputs: []TensorSpec{output}}
}

var (
	rows       = model(floats("y", -1, 2), floats("x", -1, 4))
	fixed      = model(floats("y", 1, 2), floats("x", 1, 4))
	scalars    = model(floats("y"), floats("x"))
	twoInputs  = model(floats("y", -1, 2), floats("x", -1, 4), floats("mask", -1, -1))
	ragged     = model(floats("y", -1), floats("x", -1), floats("n", -1))
	hasDefault = model(floats("y", -1, 2), floats("x", -1, 4), TensorSpec{Name: "bias", Type: tensor.FP32, Shape: tensor.Shape{2}, Optional: true})
)

func in(rest string) string  { return `input { name: "x" data_type: TYPE_FP32 ` + rest + " }\n" }
func out(rest string) string { return `output { name: "y" data_type: TYPE_FP32 ` + rest + " }\n" }

var (
	perRow    = in("dims: 4") + out("dims: 2")
	whole     = in("dims: [-1, 4]") + out("dims: [-1, 2]")
	inferred  = "max_batch_size: 4 dynamic_batching { preferred_batch_size: 4 }\n"
	raggedIO  = "max_batch_size: 8\n" + in("dims: -1 allow_ragged_batch: true") + out("dims: -1")
	counts    = `batch_input { target_name: "n" data_type: TYPE_FP32 source_input: "x" }` + "\n"
	scattered = `batch_output { target_name: "y" source_input: "x" }` + "\n"
)

var completions = []struct {
	name          string
	desc          Description
	text, want    string
	warningPrefix string
}{
	{name: "nothing written", desc: rows, want: inferred + perRow},
	{name: "fixed first dimension", desc: fixed, want: in("dims: [1, 4]") + out("dims: [1, 2]")},
	{name: "a size alone turns the batcher on", desc: rows, text: "max_batch_size: 8", want: "max_batch_size: 8 dynamic_batching { preferred_batch_size: 8 }" + perRow},
	{name: "a size of 1 does not", desc: rows, text: "max_batch_size: 1", want: "max_batch_size: 1\n" + perRow},
	{name: "both lists stop inference", desc: rows, text: "max_batch_size: 8\n" + perRow, want: "max_batch_size: 8\n" + perRow},
	{name: "both lists and no size", desc: rows, text: whole, want: whole},
	{name: "inputs only", desc: rows, text: in("dims: 4"), want: inferred + perRow},
	{name: "inputs only, in whole shapes", desc: rows, text: in("dims: [-1, 4]"), want: whole},
	{name: "a written 0", desc: rows, text: "max_batch_size: 0", want: whole},
	{name: "a written 0 that only Triton's reading fits", desc: rows, text: "max_batch_size: 0\n" + in("dims: 4"), want: inferred + perRow, warningPrefix: "c:1: max_batch_size is taken as 4"},
	{
		name: "an override with nothing to shorten", desc: rows, text: "dynamic_batching { default_queue_policy { allow_timeout_override: true } }",
		want:          "max_batch_size: 4 dynamic_batching { preferred_batch_size: 4 default_queue_policy { allow_timeout_override: true } }" + perRow,
		warningPrefix: "c:1: allow_timeout_override has no effect",
	},
	{name: "partial entries", desc: rows, text: `input { name: "x" } output { name: "y" label_filename: "l" }`, want: inferred + in("dims: 4") + out(`dims: 2 label_filename: "l"`)},
	{name: "a scalar a row", desc: model(floats("y", -1), floats("x", -1)), want: inferred + in("dims: 1 reshape {}") + out("dims: 1 reshape {}")},
	{name: "scalars", desc: scalars, want: in("dims: 1 reshape {}") + out("dims: 1 reshape {}")},
	{name: "scalars as Triton declares them", desc: scalars, text: in("dims: 1") + out("dims: [1, 1]"), want: in("dims: 1 reshape {}") + out("dims: [1, 1] reshape {}")},
	{name: "reshape", desc: rows, text: in("dims: [-1, 2, 2] reshape { shape: [-1, 4] }") + out("dims: [3, 2]"), want: in("dims: [-1, 2, 2] reshape { shape: [-1, 4] }") + out("dims: [3, 2]")},
	{name: "an input with a default is left out", desc: hasDefault, want: inferred + perRow},
	{name: "or named", desc: hasDefault, text: whole + `input { name: "bias" data_type: TYPE_FP32 dims: 2 optional: true }`, want: whole + `input { name: "bias" data_type: TYPE_FP32 dims: 2 optional: true }`},
	{name: "no shape in the file", desc: model(TensorSpec{Name: "y", Type: tensor.FP32, AnyRank: true}, floats("x", -1, 4)), want: in("dims: [-1, 4]") + out("dims: -1"), warningPrefix: "c: the model gives no shape for output 'y'"},
	{name: "ragged", desc: ragged, text: raggedIO + counts + scattered, want: raggedIO + counts + scattered},
	{name: "an unknown model", text: whole, want: whole},
	{name: "an idle field", desc: rows, text: whole + "response_cache { enable: true }", want: whole + "response_cache { enable: true }", warningPrefix: "c:3: response_cache.enable has no effect"},
	{name: "an idle field that is off", desc: rows, text: whole + "response_cache { enable: false }", want: whole + "response_cache {}"},
	{name: "an idle batcher", desc: rows, text: whole + "dynamic_batching {}", want: whole + "dynamic_batching {}", warningPrefix: "c:3: dynamic_batching merges no requests"},
	{name: "a missing version", desc: rows, text: whole + "version_policy { specific { versions: 7 } }", want: whole + "version_policy { specific { versions: 7 } }", warningPrefix: "c:3: version 7 is not served"},
}

func complete(t *testing.T, text string, desc Description, opts Options) (*pb.ModelConfig, []string, error) {
	t.Helper()
	d, err := parse(text)
	if err != nil {
		t.Fatal(err)
	}
	d.cfg.Name = "m"
	before := proto.CloneOf(d.Config())
	cfg, warnings, err := d.Complete(desc, opts)
	checkEqual(t, d.Config(), before)
	return cfg, warnings, err
}

func TestComplete(t *testing.T) {
	const always = ` name: "m" instance_group { name: "m" kind: KIND_CPU count: 1 }
		optimization { input_pinned_memory { enable: true } output_pinned_memory { enable: true } }`
	for _, c := range completions {
		t.Run(c.name, func(t *testing.T) {
			got, warnings, err := complete(t, c.text, c.desc, defaults)
			if err != nil {
				t.Fatal(err)
			}
			checkEqual(t, got, reference(t, c.want+always))
			if len(warnings) != min(len(c.warningPrefix), 1) || !strings.HasPrefix(strings.Join(warnings, ""), c.warningPrefix) {
				t.Errorf("got warnings %q, want %q", warnings, c.warningPrefix)
			}

			// What /config returns must be good for a load call.
			d, err := FromJSON("m", string(AppendJSON(nil, got)))
			if err != nil {
				t.Fatal(err)
			}
			again, _, err := d.Complete(c.desc, defaults)
			if err != nil {
				t.Fatal(err)
			}
			checkEqual(t, again, got)
		})
	}
}

func TestInstanceGroups(t *testing.T) {
	desc := rows
	desc.DefaultInstances = 2
	for text, want := range map[string]string{
		"": `instance_group { name: "m" kind: KIND_CPU count: 2 }`,
		`instance_group [ { gpus: 0 }, { name: "own" count: 3 passive: true }, { kind: KIND_MODEL } ]`: `instance_group [
			{ name: "m_0" kind: KIND_CPU count: 2 }, { name: "own" kind: KIND_CPU count: 3 passive: true }, { name: "m_2" kind: KIND_MODEL count: 1 } ]`,
	} {
		got, _, err := complete(t, text, desc, defaults)
		if err != nil {
			t.Fatal(err)
		}
		checkEqual(t, got.GetInstanceGroup(), reference(t, want).GetInstanceGroup())
	}
}

func TestWithoutAutoComplete(t *testing.T) {
	for text, want := range map[string]string{
		"":                     `c: the model needs input 'x', which is not declared; add: input { name: "x" data_type: TYPE_FP32 dims: [ -1, 4 ] }`,
		in("dims: [-1, 4]"):    `c: no output is declared; add: output { name: "y" data_type: TYPE_FP32 dims: [ -1, 2 ] }`,
		`input { name: "x" }`:  "c:1: input 'x' has no data_type",
		in("") + out("dims:2"): "c:1: input 'x' has no dims",
	} {
		_, _, err := complete(t, text, rows, Options{})
		checkContains(t, err, want)
	}
}

func warmup(size, input string) string {
	return "max_batch_size: 8 model_warmup { name: \"w\" " + size + "\ninputs { value { " + input + " }\nkey: \"x\" } }"
}

var invalid = []struct {
	desc       Description
	text, want string
}{
	{rows, "max_batch_size: 8\n" + whole, "c:2: input 'x' repeats the batch dimension, which max_batch_size already adds: its shape in the model is [-1,4]" + reads + `input { name: "x" data_type: TYPE_FP32 dims: [ 4 ] }`},
	{rows, "max_batch_size: 8\n" + in("dims: 8 dims: 4"), "c:2: input 'x' repeats the batch dimension, which max_batch_size already adds: its shape in the model is [-1,4]; write: dims: [ 4 ]"},
	{ragged, "max_batch_size: 8\n" + in("dims: -1"), reads + `input { name: "x" data_type: TYPE_FP32 dims: [ 1 ] reshape { shape: [ ] } }`},
	{rows, perRow, "c:1: input 'x' is declared [ 4 ], but has shape [-1,4] in the model; set max_batch_size above 0, or else include the batch dimension" + reads},
	{rows, in("dims: 5"), "c:1: input 'x' is declared [ 5 ], but has shape [-1,4] in the model, whose first dimension is the batch"},
	{rows, in("dims: 4 reshape { shape: [2, 2] }"), "reshape { shape: [ 4 ] } }"},
	{fixed, "\nmax_batch_size: 8", "c:2: input 'x' has shape [1,4] in the model, with no variable first dimension"},
	{rows, "max_batch_size: -1", "c:1: max_batch_size is -1"},
	{twoInputs, `input { name: "masks" }`, "c:1: the model has no input 'masks', only 'x', 'mask'" + reads + `input { name: "mask" }`},
	{twoInputs, "\n" + in("dims: 4"), `c:2: the model needs input 'mask', which is not declared; add: input { name: "mask" data_type: TYPE_FP32 dims: [ -1 ] }`},
	{rows, "output {\nname: \"y\"\ndata_type: TYPE_INT64 }", "c:3: output 'y' is declared TYPE_INT64, but is TYPE_FP32 in the model" + reads + "data_type: TYPE_FP32 }"},
	{rows, "input { dims: 4 }", "c:1: an input has no name"},
	{rows, in("") + in(""), "c:2: input 'x' is declared twice, first at c:1"},
	{rows, in("dims: [0, -2]"), "dims: [ -1, -1 ] }"},
	{rows, in("dims: [4294967296, 4294967296]"), "too many elements"},
	{rows, in(strings.Repeat("dims: 1 ", 64)), "has 64 dimensions"},
	{rows, in("dims: 4 reshape { shape: 5 }"), "cannot be reshaped from [ 4 ] to [ 5 ]"},
	{rows, in("dims: [2, -1] reshape { shape: [-1, 2] }"), "cannot be reshaped"},
	{rows, in("format: FORMAT_NHWC"), "needs 3 dims"},
	{rows, in("optional: true"), "the model has no default for it"},
	{rows, out(`label_filename: "../other/labels.txt"`), "c:1: label_filename '../other/labels.txt' must be a relative path that stays within"},
	{rows, raggedIO, "c:2: input 'x' is ragged, so it reaches the model flattened"},
	{ragged, raggedIO + strings.Replace(counts, "FP32", "INT64", 1), "c:4: a batch_input is TYPE_INT32 or TYPE_FP32"},
	{ragged, raggedIO + strings.Replace(counts, "FP32", "INT32", 1) + scattered, "c:4: batch_input 'n' is declared TYPE_INT32"},
	{ragged, raggedIO + strings.Replace(counts, "{", "{ kind: BATCH_ITEM_SHAPE", 1) + scattered, "makes a tensor of rank 2"},
	{ragged, raggedIO + strings.Replace(counts, `"x"`, `"z"`, 1), "the configuration has no input 'z'"},
	{ragged, raggedIO + strings.Replace(counts, `"n"`, `"z"`, 1) + scattered, "the model has no input 'z'"},
	{ragged, raggedIO + counts + counts, "c:5: 'n' is already an input or the target of a batch_input"},
	{ragged, raggedIO + "batch_output {}", "needs exactly one source_input"},
	{ragged, raggedIO + `batch_output { source_input: "x" }`, "needs a target_name"},
	{ragged, raggedIO + strings.Replace(scattered, `"y"`, `"z"`, 1), "the configuration has no output 'z'"},
	{ragged, raggedIO + scattered + scattered, "c:5: output 'y' is the target of a batch_output twice"},
	{rows, "dynamic_batching {\npreferred_batch_size: [2, 8] }", "c:2: preferred_batch_size 8 is not between 1 and max_batch_size, which is 4"},
	{rows, "dynamic_batching { priority_levels: 3 }", "between 1 and priority_levels, which is 3; write: default_priority_level: 3"},
	{rows, "dynamic_batching { priority_levels: 2 default_priority_level: 1 preserve_ordering: true }", "preserve_ordering cannot hold"},
	{rows, "dynamic_batching { priority_levels: 2 default_priority_level: 1\npriority_queue_policy { key: 3 } }", "c:2: priority_queue_policy has key 3"},
	{rows, "dynamic_batching { preserve_ordering: true default_queue_policy {\ntimeout_action: DELAY\ndefault_timeout_microseconds: 1 } }", "c:2: DELAY reorders requests, which preserve_ordering forbids" + reads + "timeout_action: REJECT"},
	{rows, "instance_group { kind: KIND_GPU gpus: 0 }", "c:1: instance group 'm_0' has kind KIND_GPU but no GPUs are available: there is no card; to run on the CPU, write kind: KIND_CPU and remove gpus"},
	{rows, "instance_group [ {},\n{ kind: KIND_GPU } ]", "c:2: instance group 'm_1' has kind KIND_GPU but no GPUs are available: there is no card" + reads + "{ kind: KIND_CPU } ]"},
	{rows, "instance_group { kind: KIND_CPU gpus: 0 }", "lists gpus"},
	{rows, in("dims: [-1, 4]") + "instance_group { kind: KIND_GPU }", "c:2: instance group 'm_0' has kind KIND_GPU"},
	{rows, "instance_group { count: -1 }", "has a count of -1"},
	{rows, "instance_group [ { count: 1000 }, { count: 25 } ]", "1025 instances"},
	{rows, "instance_group { passive: true }", "every instance group is passive"},
	{rows, `metric_tags { key: "cost-centre" value: "7" }`, reads + `metric_tags { key: "cost_centre" value: "7" }`},
	{rows, `metric_tags { key: "_name__" }`, `key: "name__"`},
	{rows, "model_warmup { batch_size: 1 }", `lacks input 'x'; add: inputs { key: "x" value { data_type: TYPE_FP32 dims: [ 4 ] zero_data: true } }`},
	{rows, warmup("batch_size: 9", ""), "c:1: warm-up sample 'w' has batch_size 9, but max_batch_size allows 8"},
	{rows, warmup("batch_size: 1 count: 4000000000", ""), "above the limit of 1000000"},
	{rows, strings.Replace(warmup("batch_size: 1", ""), `"x"`, `"X"`, 1), "c:3: the configuration has no input 'X', only 'x'" + reads + `key: "x" } }`},
	{rows, warmup("batch_size: 1", "data_type: TYPE_FP16"), "c:2: warm-up input 'x' is TYPE_FP16, but the input is TYPE_FP32"},
	{rows, warmup("batch_size: 1", "data_type: TYPE_FP32 dims: [1, 4]"), reads + "inputs { value { data_type: TYPE_FP32 dims: [ 4 ] }"},
	{rows, warmup("batch_size: 1", "data_type: TYPE_FP32 dims: 4"), "has no data"},
	{rows, warmup("batch_size: 1", `data_type: TYPE_FP32 dims: 4 input_data_file: "../../x"`), "stays within the model's folder"},
	{model(floats("y", -1), floats("x", -1, -1)), warmup("batch_size: 1", "data_type: TYPE_FP32 dims: -1"), "needs real sizes"},
	{model(floats("y", -1), floats("x", -1, -1)), warmup("batch_size: 8", "data_type: TYPE_FP32 dims: 100000000"), "above the limit of 2147483648 bytes"},
}

func TestInvalid(t *testing.T) {
	for _, c := range invalid {
		_, _, err := complete(t, c.text, c.desc, defaults)
		checkContains(t, err, c.want)
	}
}
