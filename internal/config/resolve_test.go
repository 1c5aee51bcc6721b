package config

import (
	"os"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"

	"neso/internal/infer"
	"neso/internal/pb"
)

func resolve(t *testing.T, name, text, file string, opts Options) (*pb.ModelConfig, error) {
	t.Helper()
	files := map[string]string{file: "weights"}
	if text != "" {
		files["config.pbtxt"] = text
	}
	d, err := Load(modelDir(t, name, files), "")
	if err != nil {
		t.Fatal(err)
	}
	return d.Config(), d.Resolve(name, opts)
}

func TestResolve(t *testing.T) {
	const onnx = "onnxruntime onnxruntime_onnx "
	for _, c := range []struct{ name, text, file, want string }{
		{"m", "", "1/model.onnx", onnx + "model.onnx"},
		{"m", "", "7/model.onnx/model.onnx", onnx + "model.onnx"},
		{"m.v2", "", "1/resnet.onnx", onnx + "model.onnx"},
		{"m", `platform: "onnxruntime_onnx"`, "1/model.py", onnx + "model.onnx"},
		{"m", `backend: "onnxruntime" default_model_filename: "a.ort"`, "1/a.ort", onnx + "a.ort"},
		{"m", `default_model_filename: "onnx/q8.onnx"`, "1/onnx/q8.onnx", onnx + "onnx/q8.onnx"},
		{"m", "", "1/model.savedmodel/saved_model.pb", "tensorflow tensorflow_savedmodel model.savedmodel"},
		{"m", `backend: "tensorflow"`, "1/model.graphdef", "tensorflow tensorflow_graphdef model.graphdef"},
		{"m", "", "1/model.xml", "openvino  model.xml"},
		{"m", `backend: "pytorch"`, "1/model.pt", "pytorch pytorch_libtorch model.pt"},
		{"m", `platform: "torch_aoti"`, "1/model.pt2", "pytorch torch_aoti model.pt2"},
		{"m", `backend: "pytorch" runtime: "model.py"`, "1/model.py", "pytorch pytorch_libtorch model.py"},
		{"m", `backend: "pytorch" runtime: "model.py"`, "1/model.pt", "pytorch pytorch_libtorch model.pt"},
		{"m", `backend: "python" platform: "own"`, "1/model.py", "python own model.py"},
		{"m", `backend: "vllm"`, "1/model.json", "vllm  model.json"},
		{"m", `backend: "fil" parameters { key: "model_type" value { string_value: "lightgbm" } }`, "1/model.txt", "fil  model.txt"},
		{"m", `backend: "dali"`, "1/pipeline.bin", "dali  "},
		{"m.identity", "", "1/model.identity", "identity  model.identity"},
	} {
		t.Run(c.file, func(t *testing.T) {
			cfg, err := resolve(t, c.name, c.text, c.file, defaults)
			if err != nil {
				t.Fatal(err)
			}
			checkEqual(t, cfg.GetBackend()+" "+cfg.GetPlatform()+" "+cfg.GetDefaultModelFilename(), c.want)
			checkEqual(t, cfg.GetName(), c.name)
			checkEqual(t, cfg.GetVersionPolicy().GetLatest().GetNumVersions(), uint32(1))
		})
	}
}

func TestResolveErrors(t *testing.T) {
	for text, want := range map[string]string{
		"\nname: \"other\"":                                "m/config.pbtxt:2: the name 'other' differs from the model's folder, 'm'" + reads + `name: "m"`,
		`backend: "onnx"`:                                  "unknown backend 'onnx'" + reads + `backend: "onnxruntime"`,
		`backend: "../lib"`:                                "is a path",
		`platform: "onnxruntime"`:                          reads + `backend: "onnxruntime"`,
		`platform: "onnxruntime-onnx"`:                     reads + `platform: "onnxruntime_onnx"`,
		`platform: "caffe2_netdef"`:                        "set backend, or use one of",
		`platform: "ensemble"`:                             "needs an ensemble_scheduling block",
		`platform: "tensorrt_plan" backend: "onnxruntime"`: "does not go with backend 'onnxruntime'",
		`default_model_filename: "../../x/1/model.onnx"`:   "stays within the model's folder",
		`default_model_filename: "/model.onnx"`:            "stays within the model's folder",
		`default_model_filename: "weights"`:                "cannot tell the backend from 'weights'",
		"version_policy { latest { } }":                    reads + "version_policy { latest { num_versions: 1 } }",
		"version_policy { specific { } }":                  "asks for no version",
	} {
		_, err := resolve(t, "m", text, "1/model.onnx", defaults)
		checkContains(t, err, want)
	}
	_, err := resolve(t, "bert-v1.5", "", "1/model.safetensors", defaults)
	checkContains(t, err, "cannot tell the backend, as version 1 holds only 'model.safetensors'")
	_, err = resolve(t, "m", "", "1/model.onnx", Options{})
	checkContains(t, err, "m: there is no config.pbtxt, and auto-complete is off")
}

func TestRefusedFields(t *testing.T) {
	for text, field := range map[string]string{
		"model_repository_agents { agents { } }":        "model_repository_agents.agents",
		"input [ {}, { is_non_linear_format_io: true}]": "input.is_non_linear_format_io",
	} {
		_, err := resolve(t, "m", "\n"+text, "1/model.onnx", defaults)
		if infer.CodeOf(err) != infer.Unsupported || !strings.HasPrefix(err.Error(), "m/config.pbtxt:2: "+field+" is not supported") {
			t.Errorf("%s: got %v", text, err)
		}
	}
	if _, err := resolve(t, "m", "model_repository_agents { }", "1/model.onnx", defaults); err != nil {
		t.Error(err)
	}
}

func TestEveryFieldIsClassed(t *testing.T) {
	manual, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	used := 0
	var walk func(md protoreflect.MessageDescriptor, parent string)
	walk = func(md protoreflect.MessageDescriptor, parent string) {
		for i := range md.Fields().Len() {
			fd := md.Fields().Get(i)
			name := join(parent, fd.TextName())
			s, classed := fieldSupport[name]
			switch {
			case !classed && (fd.Message() == nil || fd.IsMap()):
				t.Errorf("%s is not in fieldSupport", name)
			case !classed:
				walk(fd.Message(), name)
			case (s.reason != "") != (s.treatment >= warned):
				t.Errorf("%s must have a reason if, and only if, it is warned about or refused", name)
			case s.treatment != honoured && !strings.Contains(string(manual), "`"+name+"`"):
				t.Errorf("%s is not in the manual", name)
			default:
				used++
			}
		}
	}
	walk((&pb.ModelConfig{}).ProtoReflect().Descriptor(), "")
	if used != len(fieldSupport) {
		t.Errorf("%d of the %d entries of fieldSupport match a field", used, len(fieldSupport))
	}
}

func TestWantedVersions(t *testing.T) {
	for policy, want := range map[string][]int64{
		"":                           {10},
		"version_policy { }":         {1, 2, 10},
		"version_policy { all { } }": {1, 2, 10},
		"version_policy { latest { num_versions: 2 } }":          {2, 10},
		"version_policy { latest { num_versions: 4294967295 } }": {1, 2, 10},
		"version_policy { specific { versions: [10,1,1,5] } }":   {1, 10},
	} {
		got, err := WantedVersions(reference(t, policy).GetVersionPolicy(), []int64{2, 10, 1})
		if err != nil {
			t.Fatal(err)
		}
		checkEqual(t, got, want)
	}
	_, err := WantedVersions(reference(t, "version_policy { specific { versions: 3 } }").GetVersionPolicy(), []int64{1, 2})
	checkContains(t, err, `version_policy {"specific":{"versions":[3]}} selects none of the version folders [1 2]`)
	_, err = WantedVersions(nil, nil)
	checkContains(t, err, "no versions")
}
