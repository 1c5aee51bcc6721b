package config

import (
	"strings"
	"testing"
)

var stateful = Description{
	Inputs:  []TensorSpec{floats("x", -1, 4), floats("start", -1, 1), floats("h", -1, 3)},
	Outputs: []TensorSpec{floats("y", -1, 2), floats("h2", -1, 3)},
}

const (
	startControl = `control_input { name: "start" control { fp32_false_true: [0, 1] } }` + "\n"
	hiddenState  = `state { input_name: "h" output_name: "h2" data_type: TYPE_FP32 dims: 3 }` + "\n"
)

// sequences puts its first block on line 2.
func sequences(blocks ...string) string {
	return "sequence_batching {\n" + strings.Join(blocks, "") + "}\n"
}

func stateWith(rest string) string { return strings.Replace(hiddenState, "}", rest+" }", 1) }

func TestSequenceDefaults(t *testing.T) {
	const idle = "max_sequence_idle_microseconds: 1000000 "
	for strategy, want := range map[string]string{"": idle, "oldest {}": idle + "oldest { preferred_batch_size: 4 }"} {
		got, warnings, err := complete(t, sequences(startControl, hiddenState, strategy), stateful, defaults)
		if err != nil || len(warnings) > 0 {
			t.Fatal(err, warnings)
		}
		got.Name, got.InstanceGroup, got.Optimization = "", nil, nil
		checkEqual(t, got, reference(t, "max_batch_size: 4\n"+perRow+sequences(startControl, hiddenState, want)))
	}
}

func TestWarmupMayNameControlsAndStates(t *testing.T) {
	sample := func(dims string) string {
		return sequences(startControl, hiddenState) + `model_warmup { batch_size: 1
			inputs { key: "x" value { data_type: TYPE_FP32 dims: 4 zero_data: true } }
			inputs { key: "start" value { data_type: TYPE_FP32 dims: 1 zero_data: true } }
			inputs { key: "h" value { data_type: TYPE_FP32 dims: ` + dims + ` random_data: true } } }`
	}
	if _, _, err := complete(t, sample("3"), stateful, defaults); err != nil {
		t.Error(err)
	}
	_, _, err := complete(t, sample("2"), stateful, defaults)
	checkContains(t, err, "warm-up input 'h' has dims [ 2 ], but needs real sizes that fit the input's dims, [ 3 ]")
}

func TestSequenceWarnings(t *testing.T) {
	for blocks, want := range map[string]string{
		stateWith("use_growable_memory: true"):                                            "c:2: use_growable_memory has no effect",
		stateWith("use_same_buffer_for_input_output: true"):                               "c:2: use_same_buffer_for_input_output has no effect",
		"direct { minimum_slot_utilization: 0.5 }":                                        "c:2: minimum_slot_utilization and max_queue_delay_microseconds have no effect unless both",
		"oldest { max_queue_delay_microseconds: 5 }":                                      "c:2: max_queue_delay_microseconds has no effect while max_batch_size is 0",
		strings.Replace(startControl, "control { ", "control { data_type: TYPE_BOOL ", 1): "c:2: the data_type of control input 'start' has no effect",
	} {
		_, warnings, err := complete(t, sequences(blocks)+whole, Description{}, defaults)
		if err != nil || len(warnings) != 1 || !strings.HasPrefix(warnings[0], want) {
			t.Errorf("got warnings %q and error %v, want %q", warnings, err, want)
		}
	}
}

func TestInvalidSequences(t *testing.T) {
	control := func(body string) string { return `control_input { name: "c" control { ` + body + " } }\n" }
	initial := func(body string) string { return stateWith("initial_state { " + body + " }") }
	const id = "kind: CONTROL_SEQUENCE_CORRID "
	for blocks, want := range map[string]string{
		`control_input { name: "c" }`:                                      "c:2: control input 'c' has 0 controls",
		control("int32_false_true: 1"):                                     "c:2: control input 'c' is CONTROL_SEQUENCE_START, and needs two values",
		control("int32_false_true: 0 fp32_false_true: 1"):                  "needs two values in exactly one of",
		control(id + "data_type: TYPE_FP32"):                               reads + `control_input { name: "c" control { ` + id + "data_type: TYPE_UINT64",
		control(id + "int32_false_true: [0, 1]"):                           "has no false and true values",
		startControl + control("int32_false_true: [0, 1]"):                 "c:3: control input 'c' is a second CONTROL_SEQUENCE_START, after the one at c:2",
		strings.Replace(startControl, `"start"`, `"x"`, 1):                 "c:2: control input 'x' is also declared as an input",
		hiddenState + hiddenState:                                          "c:3: state input 'h' has the name of the state input at c:2",
		`state { input_name: "h" }`:                                        "c:2: a state output has no name; add output_name",
		`state { input_name: "h" output_name: "g" }`:                       "c:2: state 'h' has no data_type",
		`state { input_name: "h" output_name: "y" data_type: TYPE_INT8 }`:  "its output 'y' is declared TYPE_FP32",
		stateWith("dims: 0"):                                               "a dimension of state 'h' must be at least 1",
		stateWith("dims: 4294967296"):                                      "starts above the limit",
		stateWith("initial_state {} initial_state {}"):                     "has 2 initial_state blocks",
		initial("data_type: TYPE_INT32"):                                   "the initial_state of state 'h' is TYPE_INT32",
		initial("data_type: TYPE_FP32 dims: -1"):                           "needs real sizes that fit",
		initial("data_type: TYPE_FP32 dims: 3"):                            "has no data",
		initial(`data_type: TYPE_FP32 dims: 3 data_file: "../../other/s"`): "must be a relative path that stays within",
		"direct { minimum_slot_utilization: 1.5 }":                         "c:2: minimum_slot_utilization is 1.5",
		"oldest { max_candidate_sequences: -1 }":                           "c:2: max_candidate_sequences is -1",
		"oldest { preferred_batch_size: 2 }":                               "c:2: preferred_batch_size 2 is not between 1 and max_batch_size",
	} {
		_, _, err := complete(t, sequences(blocks)+whole, Description{}, defaults)
		checkContains(t, err, want)
	}
}

func TestSequenceTensorsMustFitTheModel(t *testing.T) {
	valid := sequences(startControl, hiddenState) + perRow + "max_batch_size: 2"
	for _, c := range []struct{ from, to, want string }{
		{`"start"`, `"strat"`, "c:2: the model has no input 'strat'"},
		{"fp32_false", "int32_false", "c:2: control input 'start' is declared TYPE_INT32, but is TYPE_FP32 in the model"},
		{`"h2"`, `"h3"`, reads + `state { input_name: "h" output_name: "h2"`},
		{"TYPE_FP32 dims: 3", "TYPE_FP16 dims: 3", "c:3: state input 'h' is declared TYPE_FP16"},
		{"dims: 3", "dims: -1", "c:3: state input 'h' is declared [ -1 ], but has shape [-1,3] in the model"},
		{"max_batch_size: 2", "", "c:2: control input 'start' has shape [-1,1] in the model"},
		{hiddenState, "", "the model needs input 'h'"},
	} {
		_, _, err := complete(t, strings.Replace(valid, c.from, c.to, 1), stateful, defaults)
		checkContains(t, err, c.want)
	}
}
