package cli

import (
	"context"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"

	"neso/internal/pb"
)

func runPerf(t *testing.T, line string) error {
	t.Helper()
	s, err := parsePerf(line)
	if err != nil {
		t.Fatal(err)
	}
	return s.run(t.Context(), io.Discard, os.Stderr)
}

// versionTwo has only the calls that the protocol requires, and counts inferences on version 2.
type versionTwo struct {
	pb.UnimplementedGRPCInferenceServiceServer
	inferences atomic.Int32
}

func (*versionTwo) ModelMetadata(context.Context, *pb.ModelMetadataRequest) (*pb.ModelMetadataResponse, error) {
	return &pb.ModelMetadataResponse{Name: "m", Inputs: []*pb.ModelMetadataResponse_TensorMetadata{{Name: "X", Datatype: "FP32", Shape: []int64{1}}}}, nil
}

func (v *versionTwo) ModelInfer(_ context.Context, request *pb.ModelInferRequest) (*pb.ModelInferResponse, error) {
	if request.GetModelVersion() == "2" {
		v.inferences.Add(1)
	}
	return &pb.ModelInferResponse{}, nil
}

func TestPerfSendsItsHeadersAndVersionOverTLS(t *testing.T) {
	model, service := new(versionTwo), grpc.NewServer()
	defer service.Stop()
	pb.RegisterGRPCInferenceServiceServer(service, model)
	routes := http.NewServeMux()
	routes.Handle("/inference.GRPCInferenceService/", service)
	routes.HandleFunc("GET /base/v2/models/m/versions/2", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"name": "m", "inputs": [{"name": "X", "datatype": "FP32", "shape": [1]}]}`)
	})
	routes.HandleFunc("POST /base/v2/models/m/versions/2/infer", func(w http.ResponseWriter, _ *http.Request) {
		model.inferences.Add(1)
		_, _ = io.WriteString(w, `{"outputs": []}`)
	})
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Team") != "blue" || r.Header.Get("Authorization") != "Bearer key" {
			t.Errorf("%s has the headers %v", r.URL, r.Header)
		}
		routes.ServeHTTP(w, r)
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	roots := filepath.Join(t.TempDir(), "roots")
	if err := os.WriteFile(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}

	for _, flags := range []string{
		"-u " + server.URL + "/base --ssl-https-ca-certificates-file " + roots,
		"-i grpc -u " + server.Listener.Addr().String() + " --ssl-grpc-use-ssl --ssl-grpc-root-certifications-file " + roots,
	} {
		err := runPerf(t, "NESO_API_KEY=key -x 2 -H Team:blue --request-count 3 "+flags)
		if got := model.inferences.Swap(0); err != nil || got != 3 {
			t.Errorf("%s: %d inferences, error %v", flags, got, err)
		}
	}
}

func TestPerfGivesUpOnAServerThatNeverAnswers(t *testing.T) {
	server := httptest.NewUnstartedServer(nil) // it listens, and accepts nothing
	defer server.Close()
	for _, flags := range []string{"-i http", "-i grpc", "--service-kind openai"} {
		err := runPerf(t, flags+" --request-timeout 20ms -u "+server.Listener.Addr().String())
		if err == nil || !strings.Contains(err.Error(), "within 20ms") {
			t.Errorf("%s: %v", flags, err)
		}
	}
}
