package config

import "testing"

func TestResolveAnEngine(t *testing.T) {
	const json, yaml = `{"model": "org/name"}`, "# arguments\nmodel: org/name\n"
	const unknown, legacy = "cannot tell the backend", "C++ backend"
	for name, c := range map[string]struct {
		files map[string]string
		want  string
	}{
		"vLLM":             {map[string]string{"1/model.json": json}, "vllm model.json"},
		"a BOM":            {map[string]string{"1/model.json": "\uFEFF" + json}, "vllm model.json"},
		"a stray comma":    {map[string]string{"1/model.json": `{"model": "org/name",}`}, "vllm model.json"},
		"TensorRT-LLM":     {map[string]string{"1/model.yaml": yaml}, "tensorrtllm model.yaml"},
		"another's JSON":   {map[string]string{"1/model.json": `{"model": {"layers": 2}}`}, unknown},
		"another's YAML":   {map[string]string{"1/model.yaml": "model:\n  layers: 2\n"}, unknown},
		"Triton's own":     {map[string]string{"1/model.yaml": yaml, "1/model.py": ""}, "python model.py"},
		"an older version": {map[string]string{"2/model.json": json, "1/model.onnx": ""}, "onnxruntime model.onnx"},
		"a checkpoint":     {map[string]string{"1/model.json": json, "1/config.json": "", "1/model.safetensors": ""}, "llamacpp model.gguf"},
		"by name":          {map[string]string{"config.pbtxt": `backend: "tensorrtllm"`, "1/model.yaml": ""}, "tensorrtllm model.yaml"},
		"engines":          {map[string]string{"config.pbtxt": `backend: "tensorrtllm"`, "1/rank0.engine": ""}, legacy},
		"engines elsewhere": {map[string]string{
			"config.pbtxt": `backend: "tensorrtllm" parameters { key: "gpt_model_path" value { string_value: "/engines" } }`, "1/.keep": "",
		}, legacy},
	} {
		t.Run(name, func(t *testing.T) {
			d, err := Load(modelDir(t, "m", c.files), "")
			if err == nil {
				err = d.Resolve("m", defaults)
			}
			if err != nil {
				checkContains(t, err, c.want)
				return
			}
			checkEqual(t, d.Config().GetBackend()+" "+d.Config().GetDefaultModelFilename(), c.want)
		})
	}
}
