package config

import (
	"strings"
	"testing"

	"neso/internal/pb"
)

func withLibrary() Options {
	opts := defaults
	opts.IsLibrary = func(*pb.ModelConfig, string) bool { return true }
	return opts
}

func resolveLibrary(t *testing.T, files map[string]string) (*Draft, error) {
	t.Helper()
	d, err := Load(modelDir(t, "m", files), "")
	if err != nil {
		t.Fatal(err)
	}
	return d, d.Resolve("m", withLibrary())
}

func TestResolveALibrary(t *testing.T) {
	for text, want := range map[string]string{
		`backend: "onnx"`:           "libtriton_onnx.so", // no slip, though there is a model.onnx
		`platform: "tensorrt_plan"`: "libtriton_tensorrt.so",
		`backend: "tensorrtllm" parameters { key: "gpt_model_path" value { string_value: "/e" } }`: "libtriton_tensorrtllm.so",
		`backend: "onnxruntime" runtime: "lib/libmine.so.2"`:                                       "lib/libmine.so.2",

		`backend: "mine" runtime: "../libmine.so"`:                           "escapes backend directory",
		`backend: "mine" runtime: "lib/../../libmine.so"`:                    "escapes backend directory",
		`backend: "mine" runtime: "/lib/libmine.so"`:                         "escapes backend directory",
		`backend: "../mine"`:                                                 "is a path",
		`backend: "mine" cc_model_filenames { key: "8.0" value: "../../x" }`: "stays within the model's folder",
	} {
		t.Run(text, func(t *testing.T) {
			d, err := resolveLibrary(t, map[string]string{"config.pbtxt": text, "1/model.onnx": ""})
			if err != nil {
				checkContains(t, err, want)
				return
			}
			checkEqual(t, LibraryName(d.Config()), want)
		})
	}
}

func TestALibraryWithNoConfigGetsTheLineToWrite(t *testing.T) {
	_, err := resolveLibrary(t, map[string]string{"1/libtriton_mine.so": ""})
	checkContains(t, err, `add this line to config.pbtxt: backend: "mine"`)
}

func TestALibraryChoosesAScheduler(t *testing.T) {
	const tensors = `"max_batch_size": 8, "input": [{"name": "x", "data_type": "TYPE_FP32", "dims": [1]}], "output": [{"name": "y", "data_type": "TYPE_FP32", "dims": [1]}]`
	d, err := resolveLibrary(t, map[string]string{"config.pbtxt": `backend: "mine"`, "1/.keep": ""})
	if err != nil {
		t.Fatal(err)
	}
	for _, scheduler := range []string{"dynamic_batching", "sequence_batching"} {
		cfg, _, err := d.Complete(Description{Amended: `{` + tensors + `, "` + scheduler + `": {}}`}, withLibrary())
		if err != nil {
			t.Fatal(err)
		}
		message := cfg.ProtoReflect()
		checkEqual(t, message.WhichOneof(message.Descriptor().Oneofs().ByName("scheduling_choice")).TextName(), scheduler)
		checkEqual(t, cfg.GetMaxBatchSize(), int32(8))
	}
}

func TestALibraryIsWarnedOnlyOfWhatTheServerOwesIt(t *testing.T) {
	base := `backend: "mine" max_batch_size: 4 ` + in("dims: 1") + out("dims: 1")
	for name, c := range map[string]struct{ text, file, want string }{
		"its own fields": {`optimization { cuda { graphs: true } priority: PRIORITY_MAX } instance_group { profile: "0" }`, "1/.keep", ""},
		"a host policy":  {`instance_group { host_policy: "a" }`, "1/.keep", "host_policy has no effect"},
		"a strategy":     {`dynamic_batching {}`, "1/batchstrategy.so", "batchstrategy.so has no effect"},
		"a named one":    {`dynamic_batching {} parameters { key: "TRITON_BATCH_STRATEGY_PATH" value { string_value: "s.so" } }`, "1/.keep", "TRITON_BATCH_STRATEGY_PATH has no effect"},
	} {
		d, err := resolveLibrary(t, map[string]string{"config.pbtxt": base + c.text, c.file: ""})
		if err != nil {
			t.Fatal(err)
		}
		_, warnings, err := d.Complete(Description{}, withLibrary())
		if said := strings.Join(warnings, "\n"); err != nil || !strings.Contains(said, c.want) || c.want == "" && said != "" {
			t.Errorf("%s: error %v, warnings %q, want %q", name, err, said, c.want)
		}
	}
}
