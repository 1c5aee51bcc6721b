package server

import (
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"neso/internal/access"
	"neso/internal/access/accesstest"
	"neso/internal/infer"
)

func TestASecretForModelControlPermitsUploads(t *testing.T) {
	for _, c := range []struct {
		keys       *access.Keys
		restricted string // on HTTP only
		http, grpc bool
	}{
		{keys: accesstest.Keys(t), restricted: "trace", http: true, grpc: true},
		{restricted: "model-repository", http: true},
		{restricted: "inference"},
	} {
		s := new(server)
		if err := s.Security.HTTPRestrictions.AddHTTP(c.restricted + ":k=v"); err != nil {
			t.Fatal(err)
		}
		s.secure(credentials{keys: c.keys})
		for protocol, want := range map[Protocol]bool{HTTP: c.http, GRPC: c.grpc} {
			if _, err := s.guardUploads(obliging{}, protocol, everywhere).Push(t.Context(), "m", infer.Latest, nil); (err == nil) != want {
				t.Errorf("%+v, %s: got %v", c, protocol, err)
			}
		}
	}
}

func TestARemoteConfigMayDoWhatTheFoldersDoes(t *testing.T) {
	root := t.TempDir()
	for name, config := range map[string]string{
		"packed": `backend: "python" parameters {key: "EXECUTION_ENV_PATH" value {string_value: "/srv/env.tar.gz"}}`,
		"graph":  `backend: "onnxruntime"`,
	} {
		if err := os.MkdirAll(filepath.Join(root, name, "1"), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(root, name, "config.pbtxt"), []byte(config), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	s := new(server)
	s.Engine.Models.Repositories, s.Runtimes.Dir = []string{root}, t.TempDir()
	s.Runtimes.Libraries = map[string]string{"openvino": "the-users-own.so"}
	models := s.guardUploads(obliging{}, HTTP, everywhere)
	for _, c := range []struct{ model, config, refusal string }{
		{"packed", packedIn("/srv/env.tar.gz"), ""},
		{"packed", packedIn("/srv/other.tar.gz"), "sets 'EXECUTION_ENV_PATH'"},
		{"graph", packedIn("/srv/env.tar.gz"), "sets 'EXECUTION_ENV_PATH'"},
		{"graph", `{"platform":"onnxruntime_onnx","max_batch_size":2}`, ""},
		{"graph", `{"backend":"openvino"}`, ""},
		{"graph", `{"backend":"llamacpp"}`, "would install a runtime for backend 'llamacpp'"},
		{"graph", `{"platform":"tensorflow_graphdef","default_model_filename":"model.onnx"}`, "would install a runtime for backend 'tensorflow'"},
	} {
		err := models.Load(t.Context(), c.model, infer.Override{Config: c.config})
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s with %s: got %v, want %q", c.model, c.config, err, c.refusal)
		}
	}
}

func TestAnExposedPortIsWarnedOf(t *testing.T) {
	keys := accesstest.Keys(t)
	encrypted := map[Protocol]access.TLSFiles{HTTP: {Certificate: "c"}}
	mutual := map[Protocol]access.TLSFiles{HTTP: {Certificate: "c", ClientCA: "a"}}
	for _, c := range []struct {
		address net.Addr
		keys    *access.Keys
		tls     map[Protocol]access.TLSFiles
		want    string
	}{
		{&net.TCPAddr{IP: net.IPv6loopback}, nil, nil, ""},
		{everywhere, nil, nil, "without an API key"},
		{everywhere, nil, encrypted, "without an API key"},
		{everywhere, keys, nil, "in plain text"},
		{everywhere, keys, encrypted, ""},
		{everywhere, nil, mutual, ""},
	} {
		var log strings.Builder
		s := &server{credentials: credentials{keys: c.keys}}
		s.Log, s.Security.TLS = slog.New(slog.NewTextHandler(&log, nil)), c.tls
		s.warnIfExposed(HTTP, c.address)
		if got := log.String(); (got == "") != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
