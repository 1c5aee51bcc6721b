package config

import (
	"strings"
	"testing"
)

func TestForestsAreRecognizedLast(t *testing.T) {
	const lightGBM = `parameters { key: "model_type" value { string_value: "lightgbm" } }`
	for _, c := range []struct{ name, text, files, want string }{
		{"m", "", "1/xgboost.json", "fil xgboost.json"},
		{"m", "", "1/xgboost.ubj 2/checkpoint.tl", "fil checkpoint.tl"},
		{"m", lightGBM, "1/model.txt 1/xgboost.json", "fil model.txt"},
		{"m", "", "1/model.py 2/xgboost.json", "python model.py"},
		{"m", "", "1/model.txt 1/export.onnx", "onnxruntime model.onnx"},
		{"m.custom", "", "1/model.txt", "custom model.custom"},
	} {
		files := map[string]string{}
		for file := range strings.FieldsSeq(c.files) {
			files[file] = "trees"
		}
		if c.text != "" {
			files["config.pbtxt"] = c.text
		}
		d, err := Load(modelDir(t, c.name, files), "")
		if err == nil {
			err = d.Resolve(c.name, defaults)
		}
		if err != nil {
			t.Fatal(err)
		}
		checkEqual(t, d.Config().GetBackend()+" "+d.Config().GetDefaultModelFilename(), c.want)
	}
}
