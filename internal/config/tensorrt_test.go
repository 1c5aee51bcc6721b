package config

import (
	"strings"
	"testing"

	"neso/internal/gpu"
)

func withOneCard() Options {
	opts := defaults
	opts.Devices = func() ([]*gpu.Device, error) { return []*gpu.Device{{}}, nil }
	return opts
}

func TestPlanIsRecognized(t *testing.T) {
	cfg, err := resolve(t, "m", "", "1/model.plan", withOneCard())
	if err != nil {
		t.Fatal(err)
	}
	checkEqual(t, cfg.GetBackend()+" "+cfg.GetPlatform()+" "+cfg.GetDefaultModelFilename(), "tensorrt tensorrt_plan model.plan")
}

func TestPlanErrors(t *testing.T) {
	for _, c := range []struct {
		text string
		opts Options
		want string
	}{
		{"", defaults, "runs only on an NVIDIA GPU, and none is available: there is no card"},
		{"instance_group { kind: KIND_GPU }", defaults, "serve the ONNX model that the plan was built from"},
		{"instance_group { kind: KIND_CPU }", withOneCard(), "kind: KIND_GPU"},
		{"instance_group { kind: KIND_GPU } instance_group { kind: KIND_MODEL }", withOneCard(), "'m_1' has kind KIND_MODEL"},
		{`cc_model_filenames { key: "8.6" value: "../../other/1/model.plan" }`, withOneCard(), "stays within the model's folder"},
		{`cc_model_filenames { key: "8.6" value: "/model.plan" }`, withOneCard(), "stays within the model's folder"},
	} {
		t.Run(c.text, func(t *testing.T) {
			if _, err := resolve(t, "m", c.text, "1/model.plan", c.opts); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}
