package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// inContainer is parse for serve on a machine with these folders, and sums the result up.
// In a variable's value, + stands for a blank. The word tritonserver runs it under that name.
func inContainer(t *testing.T, line string, folders ...string) string {
	t.Helper()
	root := t.TempDir()
	for _, folder := range folders {
		if err := os.MkdirAll(filepath.Join(root, folder), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	args, env := strings.Fields(line), map[string]string{}
	for ; len(args) > 0 && !strings.HasPrefix(args[0], "--"); args = args[1:] {
		name, value, _ := strings.Cut(args[0], "=")
		env[name] = strings.ReplaceAll(value, "+", " ")
	}
	_, asTriton := env[tritonName]
	getenv := func(name string) string { return env[name] }
	var s settings
	p := &program{Command: &cobra.Command{Use: "serve"}, flags: map[*cobra.Command]*flagSet{}}
	flags := p.addFlags(p.Command, s.flags(), nil)
	if err := p.ParseFlags(args); err != nil {
		t.Fatal(err)
	}
	if err := (environment{flags, getenv, root, asTriton}).adopt(); err != nil {
		return err.Error()
	}
	warnings, err := s.read(flags, getenv)
	if err != nil {
		return err.Error()
	}
	on, models := s.Platforms, s.Engine.Models
	return strings.ReplaceAll(fmt.Sprintf("host=%s repositories=%v load=%v http=%t grpc=%t on=%s. sagemaker=%v vertex=%v target=%v live=%t tls=%d warnings=%v",
		s.HTTPEndpoint.Host, models.Repositories, models.StartWith, s.HTTPEndpoint.Enabled, s.GRPCEndpoint.Enabled, on.OnHTTP,
		on.SageMakerEndpoint, on.VertexAIEndpoint, on.Target, on.PingLive, len(s.Security.TLS), warnings), root, "")
}

func TestPlatformsSetDefaults(t *testing.T) {
	const vertex = "AIP_MODE=PREDICTION AIP_STORAGE_URI=gs://b/m "
	for _, c := range []struct{ line, folder, want string }{
		{"", "", "host=127.0.0.1 repositories=[] load=[] http=true grpc=true on=. sagemaker={false"},
		{"", "opt/ml/model", "host=0.0.0.0 repositories=[/opt/ml/model] load=[*] http=false grpc=false on=. sagemaker={true 0.0.0.0 8080"},
		{"--platform=none", "opt/ml/model", "host=127.0.0.1 repositories=[]"},
		{"--platform=AUTO", "opt/ml/model", "sagemaker={true"},
		{"--platform=aws", "", "expected one of auto, none, sagemaker"},
		{"SAGEMAKER_BIND_TO_PORT=9 AZUREML_MODEL_DIR=/a --model-repository=m", "opt/ml/model", "host=127.0.0.1 repositories=[m] load=[] http=true grpc=true on=. sagemaker={false"},
		{"SAGEMAKER_TRITON_DEFAULT_MODEL_NAME=a SAGEMAKER_TRITON_ADDITIONAL_ARGS=--load-model+b+--allow-grpc", "", "load=[b a] http=false grpc=true"},
		{"SAGEMAKER_TRITON_DEFAULT_MODEL_NAME=a --model-control-mode=none", "", "load=[] "},
		{"SAGEMAKER_TRITON_DEFAULT_MODEL_NAME=a --allow-sagemaker --model-repository=m", "", "target={infer a}"},
		{"SAGEMAKER_BIND_TO_PORT=9 NESO_SAGEMAKER_PORT=10 NESO_HOST=::1", "", "sagemaker={true ::1 10"},
		{"SAGEMAKER_BIND_TO_PORT=x", "", "invalid value 'x' for SAGEMAKER_BIND_TO_PORT"},
		{"SAGEMAKER_TRITON_INFERENCE_TYPE=x", "", "for SAGEMAKER_TRITON_INFERENCE_TYPE: expected one of infer,"},
		{"SAGEMAKER_TRITON_THREAD_COUNT=8", "", "warnings=[{SAGEMAKER_TRITON_THREAD_COUNT threads"},
		{"SAGEMAKER_TRITON_ADDITIONAL_ARGS=--colour", "", "SAGEMAKER_TRITON_ADDITIONAL_ARGS: unknown flag '--colour'"},
		{"SAGEMAKER_SAFE_PORT_RANGE=9000-9010 SAGEMAKER_TRITON_ALLOW_METRICS=true", "", "--metrics-port is 8002, outside SageMaker's safe range 9000-9010"},
		{"SAGEMAKER_SAFE_PORT_RANGE=9000-9010 SAGEMAKER_TRITON_ALLOW_GRPC=1 SAGEMAKER_TRITON_GRPC_PORT=9010", "", "grpc=true"},
		{"SAGEMAKER_SAFE_PORT_RANGE=9-1", "", "expected two ports in order"},
		{"SAGEMAKER_MULTI_MODEL=true", "", "repositories=[] load=[]"},
		{"SAGEMAKER_MULTI_MODEL=true", "", "live=true"},
		{"SAGEMAKER_MULTI_MODEL=true SAGEMAKER_TRITON_OVERRIDE_PING_MODE=ready", "", "live=false"},
		{"SAGEMAKER_MULTI_MODEL=true --model-control-mode=poll", "", "needs --model-control-mode=explicit"},
		{vertex + "AIP_HTTP_PORT=81", "", "repositories=[gs://b/m] load=[] http=false grpc=false on=. sagemaker={false 0.0.0.0 8080 false} vertex={true 0.0.0.0 81"},
		{vertex + "--model-repository=m", "", "host=127.0.0.1 repositories=[m] load=[] http=true grpc=true on=. sagemaker={false 127.0.0.1 8080 false} vertex={false"},
		{vertex + "NESO_MODEL_REPOSITORY=m", "", "host=127.0.0.1 repositories=[m] load=[] http=true grpc=true"},
		{vertex + "--model-repository=m --allow-vertex-ai", "", "host=0.0.0.0 repositories=[m] load=[] http=false grpc=false"},
		{vertex + "--model-repository=m --platform=vertex-ai", "", "host=0.0.0.0 repositories=[m] load=[] http=false grpc=false"},
		{vertex + "tritonserver --model-repository=m --allow-http", "", "repositories=[m] load=[] http=true grpc=false"},
		{vertex + "--allow-vertex-ai=false", "", "http=true grpc=true"},
		{vertex + "AIP_HTTP_PORT=8000 AIP_HEALTH_ROUTE=/v2/health/ready tritonserver --model-repository=m", "", "http=true grpc=true"},
		{vertex + "AIP_PREDICT_ROUTE=predict", "", "for AIP_PREDICT_ROUTE: expected a path"},
		{"--allow-sagemaker --allow-vertex-ai --tls-cert=c --tls-key=k", "", "tls=5"},
		{"--allow-sagemaker --tls-cert=c --tls-key=k --tls-except=sagemaker", "", "tls=3"},
		{"", ociModels + "/zipped/m/1", "repositories=[/opt/ds/model/deployed_model/zipped] load=[] http=true grpc=true on=oci."},
		{"", ociModels + "/m/1", "repositories=[/opt/ds/model/deployed_model]"},
		{"--platform=oci --allow-http=false", "", "calls the HTTP port"},
		{"--sagemaker-port=x", "", "warnings=[{--sagemaker-port --allow-sagemaker is not true}]"},
	} {
		if got := inContainer(t, c.line, c.folder); !strings.Contains(got, c.want) {
			t.Errorf("%s with /%s:\n got %s\nwant %s", c.line, c.folder, got, c.want)
		}
	}
}

func TestVariablesNameRealFlags(t *testing.T) {
	p := &program{Command: &cobra.Command{}, flags: map[*cobra.Command]*flagSet{}}
	flags := p.addFlags(p.Command, new(settings).flags(), nil)
	for _, table := range [][]translation{sageMakerPortVariables, sageMakerEntryVariables, vertexVariables} {
		for _, row := range table {
			if _, err := flags.find(row.flag); err != nil {
				t.Errorf("%s: %v", row.variable, err)
			}
		}
	}
}
