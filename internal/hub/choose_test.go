package hub

import (
	"strings"
	"testing"
)

func TestParseSource(t *testing.T) {
	for text, want := range map[string]Source{
		"hf://o/r":                     {"o/r", "main", ""},
		"hf://o/r-1.5B/":               {"o/r-1.5B", "main", ""},
		"hf://o/r@v1.0/onnx/a@b.onnx":  {"o/r", "v1.0", "onnx/a@b.onnx"},
		"hf://o/r:Q8_0":                {"o/r", "main", "Q8_0"},
		"hf://o/r@refs/pr/12/a b.gguf": {"o/r", "refs/pr/12", "a b.gguf"},
		"hf://o/r@team%2Fbranch":       {"o/r", "team/branch", ""},
	} {
		got, err := ParseSource(text)
		if again, _ := ParseSource(got.String()); got != want || again != want || err != nil {
			t.Errorf("%s: got %+v, %v, and %+v from its text; want %+v", text, got, err, again, want)
		}
	}
	for text, fix := range map[string]string{
		"hf://gpt2":                  "hf://OWNER/REPO",
		"hf://o/..":                  "hf://OWNER/REPO",
		"hf://o/r@":                  "hf://OWNER/REPO",
		"hf://o/r?x=1":               "hf://OWNER/REPO",
		"s3://o/r":                   "hf://OWNER/REPO",
		"o/r":                        "'hf://o/r'",
		"https://huggingface.co/o/r": "'hf://o/r'",
		"https://huggingface.co/o/r/resolve/main/a.gguf?download=true": "'hf://o/r@main/a.gguf'",
	} {
		if _, err := ParseSource(text); err == nil || !strings.Contains(err.Error(), "write "+fix) {
			t.Errorf("%s: got %v, want the fix %s", text, err, fix)
		}
	}
}

func TestChoice(t *testing.T) {
	const (
		quantised = "m-Q4_0.gguf m-Q4_0_4_4.gguf m-IQ4_XS.gguf m.q4_k_m.gguf m-bf16.gguf m-f16.gguf mmproj-f16.gguf config.json " +
			"Q8_0/m-Q8_0-00001-of-00002.gguf Q8_0/m-Q8_0-00002-of-00002.gguf"
		exported = "config.json model.safetensors onnx/model.onnx onnx/model_q4.onnx onnx/model_q4f16.onnx"
		several  = "(several)"
		none     = "(none)"
	)
	for _, c := range []struct{ files, choice, want string }{
		{quantised, "", "m.q4_k_m.gguf"},
		{quantised, "q4_0", "m-Q4_0.gguf"},
		{quantised, "F16", "m-f16.gguf"},
		{quantised, "Q8_0", "Q8_0/m-Q8_0-00001-of-00002.gguf"},
		{quantised, "Q8_0/m-Q8_0-00002-of-00002.gguf", "Q8_0/m-Q8_0-00001-of-00002.gguf"},
		{quantised, "Q4_XS", none},
		{quantised, "mmproj-f16.gguf", none},
		{"m-f16.gguf mmproj-m-f16.gguf imatrix_unsloth.gguf m.imatrix.gguf", "", "m-f16.gguf"},
		{"m-imatrix-Q2_K.gguf", "", "m-imatrix-Q2_K.gguf"},
		{"m-f16.gguf m-Q2_K.gguf", "", several},
		{"1b-Q4_K_M.gguf 7b-Q4_K_M.gguf 7b-Q8_0.gguf", "", several},
		{exported, "", "."},
		{exported, "model.safetensors", "."},
		{exported, "onnx", "onnx/model.onnx"},
		{exported, "q4", "onnx/model_q4.onnx"},
		{exported, "onn", none},
		{"model.onnx onnx/model.onnx", "", "model.onnx"},
		{"encoder.onnx decoder.onnx", "", several},
		{"a/config.json a/model.safetensors b/config.json b/model.safetensors", "", several},
		{"a/config.json a/model.safetensors b/config.json b/model.safetensors", "b", "b"},
	} {
		files := map[string]file{}
		for name := range strings.FieldsSeq(c.files) {
			files[name] = file{Path: name}
		}
		among := narrow(candidates(files), c.choice)
		got, ok := favourite(among)
		if len(among) == 0 {
			got.path = none
		} else if !ok {
			got.path = several
		}
		if got.path != c.want {
			t.Errorf("%q of %s: got %s, want %s", c.choice, c.files, got.path, c.want)
		}
	}
}
