package config

import (
	"fmt"
	"strings"
	"testing"

	"neso/internal/pb"
	"neso/internal/tensor"
)

func TestResolveLanguageModels(t *testing.T) {
	const checkpoint, llama = "1/config.json 1/model.safetensors ", "llamacpp model.gguf"
	for _, c := range []struct{ name, text, files, want string }{
		{"m", "", "1/model.gguf", llama},
		{"m", "", "1/model-00001-of-00002.gguf 1/model-00002-of-00002.gguf", llama},
		{"m", "", "1/other.gguf", llama},
		{"m", "", checkpoint, llama},
		{"m", "", "1/config.json 1/pytorch_model.bin", llama},
		{"phi.mini", "", "1/config.json 1/model-00001-of-00002.safetensors", llama},
		{"m", "", checkpoint + "1/modeling_phi.py 1/optimizer.pt", llama},
		{"m", `backend: "llamacpp"`, checkpoint + "1/model.py", llama},
		{"m", `default_model_filename: "q4.GGUF"`, "1/q4.GGUF", "llamacpp q4.GGUF"},
		{"m", `default_model_filename: "hf"`, "1/hf/config.json 1/hf/model.safetensors", "llamacpp hf"},
		{"m", `default_model_filename: "model.safetensors"`, checkpoint, "llamacpp model.safetensors"},

		// Another backend's file wins, in whichever version it is.
		{"m", "", checkpoint + "1/model.py", "python model.py"},
		{"m", "", checkpoint + "1/model.onnx", "onnxruntime model.onnx"},
		{"m", "", checkpoint + "1/model_int8.onnx", "onnxruntime model.onnx"},
		{"m", "", "1/model.gguf 1/model.py", "python model.py"},
		{"m", "", "1/model.py 2/model.gguf", "python model.py"},
		{"m.own", "", checkpoint + "1/model.own", "own model.own"},
		{"m", `backend: "vllm"`, checkpoint + "1/model.json", "vllm model.json"},
		{"m", `backend: "llama_cpp"`, "1/model.gguf", reads + `backend: "llamacpp"`},
	} {
		t.Run(c.files, func(t *testing.T) {
			files := map[string]string{}
			for file := range strings.FieldsSeq(c.files) {
				files[file] = "weights"
			}
			if c.text != "" {
				files["config.pbtxt"] = c.text
			}
			d, err := Load(modelDir(t, c.name, files), "")
			if err == nil {
				err = d.Resolve(c.name, defaults)
			}
			if err != nil {
				checkContains(t, err, c.want)
				return
			}
			checkEqual(t, d.Config().GetBackend()+" "+d.Config().GetDefaultModelFilename(), c.want)
		})
	}
}

func completeSelfBatching(t *testing.T, text string, opts Options) (*pb.ModelConfig, []string, error) {
	t.Helper()
	d, err := parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return d.Complete(Description{
		SelfBatching: true,
		Inputs:       []TensorSpec{{Name: "text", Type: tensor.Bytes, Shape: tensor.Shape{1}}, {Name: "stream", Type: tensor.Bool, Shape: tensor.Shape{1}, Optional: true}},
		Outputs:      []TensorSpec{{Name: "out", Type: tensor.Bytes, Shape: tensor.Shape{-1}}},
	}, opts)
}

func TestASelfBatchingModelMayAskNotToBeDecoupled(t *testing.T) {
	d, err := parse("")
	if err != nil {
		t.Fatal(err)
	}
	cfg, _, err := d.Complete(Description{
		SelfBatching: true, Amended: `{"model_transaction_policy": {"decoupled": false}}`,
		Inputs:  []TensorSpec{{Name: "text", Type: tensor.Bytes, Shape: tensor.Shape{1}}},
		Outputs: []TensorSpec{{Name: "out", Type: tensor.Bytes, Shape: tensor.Shape{-1}}},
	}, defaults)
	if err != nil {
		t.Fatal(err)
	}
	checkEqual(t, cfg.GetModelTransactionPolicy().GetDecoupled(), false)
}

func TestCompleteASelfBatchingModel(t *testing.T) {
	const text = `input { name: "text" data_type: TYPE_STRING dims: 1 } `
	const out = `output { name: "out" data_type: TYPE_STRING dims: -1 } `
	const tensors = text + `input { name: "stream" data_type: TYPE_BOOL dims: 1 optional: true } ` + out
	const decoupled = "model_transaction_policy { decoupled: true }"
	for _, c := range []struct {
		written string
		opts    Options
		want    string
	}{
		{"", defaults, tensors + decoupled},
		{text + out, defaults, tensors + decoupled},
		{"model_transaction_policy { decoupled: false }", defaults, tensors + "model_transaction_policy { }"},
		{text + out, Options{}, text + out},
	} {
		cfg, warnings, err := completeSelfBatching(t, c.written, c.opts)
		if err != nil || len(warnings) > 0 || len(cfg.GetInstanceGroup()) != 1 || cfg.GetInstanceGroup()[0].GetCount() != 1 {
			t.Fatalf("%s: got %v, %q, %v", c.written, cfg, warnings, err)
		}
		cfg.InstanceGroup, cfg.Optimization = nil, nil
		checkEqual(t, cfg, reference(t, c.want))
	}
}

func TestWhatContradictsASelfBatchingModel(t *testing.T) {
	for text, want := range map[string]string{
		"max_batch_size: 8":                 reads + "max_batch_size: 0",
		"sequence_batching { }":             "c:1: sequence_batching does not go with",
		"instance_group { kind: KIND_GPU }": reads + "instance_group { kind: KIND_CPU }",
	} {
		_, _, err := completeSelfBatching(t, text, defaults)
		checkContains(t, err, want)
	}
	for text, want := range map[string]string{
		"dynamic_batching { }":                            "c:1: dynamic_batching has no effect",
		`backend: "llamacpp" instance_group { count: 2 }`: "c:1: 2 instances do no more than one",
	} {
		if _, warnings, err := completeSelfBatching(t, text, defaults); err != nil || len(warnings) != 1 || !strings.Contains(fmt.Sprint(warnings), want) {
			t.Errorf("%s: got %q, %v", text, warnings, err)
		}
	}
}
