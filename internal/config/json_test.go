package config

import (
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	"neso/internal/pb"
)

func TestAppendJSON(t *testing.T) {
	cfg := reference(t, `name: "a\"\n" version_policy { all {} } output { dims: [ -1, 9007199254740993 ] }
		metric_tags { key: "b" value: "{" } metric_tags { key: "a" }
		model_warmup { inputs { key: "x" value { zero_data: false } } }`)
	checkEqual(t, string(AppendJSON([]byte("["), cfg)), `[{"name":"a\"\u000a","platform":"","backend":"","runtime":"",`+
		`"version_policy":{"all":{}},"max_batch_size":0,"input":[],`+
		`"output":[{"name":"","data_type":"TYPE_INVALID","dims":[-1,9007199254740993],"label_filename":"","is_shape_tensor":false,"is_non_linear_format_io":false}],`+
		`"batch_input":[],"batch_output":[],"instance_group":[],"default_model_filename":"","cc_model_filenames":{},`+
		`"metric_tags":{"a":"","b":"{"},"parameters":{},`+
		`"model_warmup":[{"name":"","batch_size":0,"inputs":{"x":{"data_type":"TYPE_INVALID","dims":[],"zero_data":false}},"count":0}]}`)
}

func TestJSONAgreesWithProtojson(t *testing.T) {
	want := reference(t, everything(t))
	theirs := &pb.ModelConfig{}
	if err := protojson.Unmarshal(AppendJSON(nil, want), theirs); err != nil {
		t.Fatal(err)
	}
	checkEqual(t, theirs, want)

	ours, err := FromJSON("m", protojson.Format(want))
	if err != nil {
		t.Fatal(err)
	}
	checkEqual(t, ours.Config(), want)
}

func TestFromJSONIsAsLenientAsTriton(t *testing.T) {
	d, err := FromJSON("m", `{"max_batch_size": 8.0, "backend": null, "input": {"dataType": "type_fp32", "dims": "4", "optional": "true"}}`)
	if err != nil {
		t.Fatal(err)
	}
	checkEqual(t, d.Config(), reference(t, "max_batch_size: 8 input { data_type: TYPE_FP32 dims: 4 optional: true }"))
}

func TestFromJSONErrors(t *testing.T) {
	for text, want := range map[string]string{
		"max_batch_size: 8":                      "the load call's config: it must be JSON",
		"{} {}":                                  "text follows the JSON",
		"[]":                                     "expected a JSON object",
		`{"max_batchsize": 8}`:                   "unknown field 'max_batchsize'; write: max_batch_size",
		`{"input": [{}, {"data_type": "FP32"}]}`: "at 'input[1].data_type': unknown data_type 'FP32'; write: TYPE_FP32",
		`{"name": 7}`:                            "at 'name': expected a string",
		`{"input": [{"dims": [[1]]}]}`:           "at 'input[0].dims[0]': expected an integer",
		`{"parameters": {"threads": "2"}}`:       "at 'parameters[threads]': expected a JSON object",
		`{"max_batch_size": 1, "maxBatchSize": 2}`:      "set twice",
		`{"version_policy": {"all": {}, "latest": {}}}`: "cannot be set together",
	} {
		_, err := FromJSON("m", text)
		checkContains(t, err, want)
	}
}
