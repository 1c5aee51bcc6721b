package server

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"neso/internal/api"
	"neso/internal/infer"
	"neso/internal/pb"
)

// These addresses are only ever named. Nothing listens on them.
var (
	everywhere = &net.TCPAddr{IP: net.IPv4zero}
	elsewhere  = &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)}
)

type obliging struct{ api.Server }

func (obliging) Load(context.Context, string, infer.Override) error            { return nil }
func (obliging) Push(context.Context, string, int64, io.Reader) (int64, error) { return 1, nil }

func tensorRTWith(key string) string {
	return `{"optimization":{"execution_accelerators":{"gpu_execution_accelerator":[{"name":"tensorrt","parameters":{"` + key + `":"a"}}]}}}`
}

func packedIn(path string) string {
	return `{"backend":"python","parameters":{"EXECUTION_ENV_PATH":{"string_value":"` + path + `"}}}`
}

func TestUploadsNeedLoopbackOrLeave(t *testing.T) {
	for _, c := range []struct {
		listener         net.Addr
		allowed, refused bool
	}{
		{listener: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}},
		{listener: &net.TCPAddr{IP: net.IPv6loopback}},
		{listener: &net.TCPAddr{IP: net.IPv6unspecified}, refused: true},
		{listener: everywhere, refused: true},
		{listener: elsewhere, refused: true},
		{listener: everywhere, allowed: true},
	} {
		s := (&server{Options: Options{AllowUploads: c.allowed}}).guardUploads(obliging{}, HTTP, c.listener)
		load := func(config string) error { return s.Load(t.Context(), "m", infer.Override{Config: config}) }
		_, pushErr := s.Push(t.Context(), "m", infer.Latest, nil)
		for i, err := range []error{
			pushErr,
			s.Load(t.Context(), "m", infer.Override{Config: "{}", Files: map[string][]byte{"1/model.onnx": nil}}),
			load(`{"model_operations":{"op_library_filename":["a.so"]}}`),
			load(`{"parameters":{"CPU_EXTENSION_PATH":{"string_value":"a.so"}}}`),
			load(`{"parameters":{"TORCH_COMPILE_OPTIONAL_PARAMETERS":{"string_value":"{\"options\":{\"cpp.cxx\":\"cc\"}}"}}}`),
			load(tensorRTWith("trt_extra_plugin_lib_paths")),
			load(tensorRTWith("trt_engine_decryption_lib_path")),
			load(tensorRTWith("trt_engine_cache_path")),
			load(tensorRTWith("trt_engine_cache_prefix")),
			load(tensorRTWith("int8_calibration_table_name")),
			load(packedIn("/srv/other.tar.gz")),
			load(packedIn("$$TRITON_MODEL_DIRECTORY/../other/env.tar.gz")),
			load(packedIn("$$TRITON_MODEL_DIRECTORY-other/env.tar.gz")),
			load("\ufeff" + `{"model\u004fperations":{"opLibraryFilename":"a.so"}}`),
		} {
			if refused := infer.CodeOf(err) == infer.Forbidden; refused != c.refused {
				t.Errorf("%+v, upload %d: got %v", c, i, err)
			}
		}
		for _, config := range []string{"", `{"max_batch_size":8}`, `{"model_operations":{"op_library_filename":[]}}`, tensorRTWith("precision_mode"), packedIn("$$TRITON_MODEL_DIRECTORY/env.tar.gz")} {
			if err := load(config); err != nil {
				t.Errorf("%+v, config %s: got %v", c, config, err)
			}
		}
	}
}

// serveAsIfEverywhere listens on loopback, and tells the service that it does not.
func serveAsIfEverywhere(t *testing.T, protocol Protocol) (address string) {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	service := new(server).newService(protocol, everywhere) // with no engine, as no call may reach it
	go func() { _ = service.Serve(l) }()
	t.Cleanup(func() { _ = service.Shutdown(t.Context()) })
	return l.Addr().String()
}

func TestBothProtocolsRefuseUploads(t *testing.T) {
	const fix = "--allow-model-upload"
	address := serveAsIfEverywhere(t, HTTP)
	for _, action := range []string{"push", "load"} {
		response, err := http.Post("http://"+address+"/v2/repository/models/m/"+action, "", strings.NewReader(`{"parameters":{"file:1/a":""}}`))
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(response.Body)
		response.Body.Close()
		if response.StatusCode != http.StatusForbidden || !strings.Contains(string(body), fix) {
			t.Errorf("%s: got %s %s", action, response.Status, body)
		}
	}

	conn, err := grpc.NewClient(serveAsIfEverywhere(t, GRPC), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	file := &pb.ModelRepositoryParameter{ParameterChoice: &pb.ModelRepositoryParameter_BytesParam{}}
	_, err = pb.NewGRPCInferenceServiceClient(conn).RepositoryModelLoad(t.Context(),
		&pb.RepositoryModelLoadRequest{ModelName: "m", Parameters: map[string]*pb.ModelRepositoryParameter{"file:1/a": file}})
	if status.Code(err) != codes.PermissionDenied || !strings.Contains(err.Error(), fix) {
		t.Errorf("got %v", err)
	}
}
