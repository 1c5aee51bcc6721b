package cloud

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"testing"

	"neso/internal/infer"
)

type noHeaders struct{}

func (noHeaders) Peek(string) []byte { return nil }

type loaded struct {
	Attacher
	dirs map[string]string
}

func (l loaded) Attachments() map[string]string { return l.dirs }

func TestPagesSkipNoModelThatStaysLoaded(t *testing.T) {
	for _, count := range []int{0, 100, 101, 250} {
		dirs := map[string]string{}
		for i := range count {
			dirs[fmt.Sprintf("é &+%d", i)] = "/opt/ml/models/m/model"
		}
		want := slices.Sorted(maps.Keys(dirs))
		s := SageMaker{Models: loaded{dirs: dirs}}
		var got []string
		pages := 0
		for query := ""; pages == 0 || query != ""; pages++ {
			reply, err := s.Route(Request{Method: http.MethodGet, Path: "/models", Query: query}).Serve(t.Context(), nil)
			var page struct {
				Models        []struct{ ModelName string }
				NextPageToken string
			}
			if err := errors.Join(err, json.Unmarshal(reply.Body, &page)); err != nil {
				t.Fatal(err)
			}
			for _, model := range page.Models {
				got = append(got, model.ModelName)
				delete(dirs, model.ModelName)
			}
			if query = ""; page.NextPageToken != "" {
				query = url.Values{"next_page_token": {page.NextPageToken}}.Encode()
			}
		}
		if !slices.Equal(got, want) || pages != max(1, (count+99)/100) {
			t.Errorf("%d models: got %d in %d pages", count, len(got), pages)
		}
	}
	if _, err := new(SageMaker).list("next_page_token=!"); infer.CodeOf(err) != infer.InvalidArgument {
		t.Errorf("a token that is none: got %v", err)
	}
}

func TestEachKindHasItsRoute(t *testing.T) {
	for kind, want := range map[Kind]string{
		Infer: "/v2/models/a%20b%3F/infer", Generate: "/v2/models/a%20b%3F/generate", GenerateStream: "/v2/models/a%20b%3F/generate_stream",
		Chat: "/v1/chat/completions", Completions: "/v1/completions", Embeddings: "/v1/embeddings",
	} {
		target := Target{kind, "a b?"}
		for path, platform := range map[string]Platform{
			"/invocations": &SageMaker{Target: target}, "/score": AzureML{target}, "/predict": OCI{target},
			"/both": VertexAI{Target: target, PredictRoute: "/both", HealthRoute: "/both"},
		} {
			if got := platform.Route(Request{Method: http.MethodPost, Path: path, Headers: noHeaders{}}).Path; got != want {
				t.Errorf("%s as %s: got %q, want %q", path, kind, got, want)
			}
		}
	}
}

func TestOnlyAShortageIs507(t *testing.T) {
	for message, want := range map[string]int{
		"CUDA out of memory. Tried to allocate 2.00 GiB": 507, "CUDA_ERROR_OUT_OF_MEMORY": 507, "OOM when allocating tensor": 507,
		"std::bad_alloc": 507, "write /tmp/x: no space left on device": 507, "mmap: cannot allocate memory": 507,
		"failed to load 'BLOOM': unknown backend": 0, "shared memory is off": 0,
	} {
		if got := loadStatus(errors.New(message)); got != want {
			t.Errorf("%s: got %d, want %d", message, got, want)
		}
	}
}
