package hub

import (
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"neso/internal/infer"
)

// A source that is read is printed as one that means the same.
func checkSource(t *testing.T, text string) {
	source, err := ParseSource(text)
	if err != nil {
		return
	}
	if again, err := ParseSource(source.String()); again != source || !filepath.IsLocal(source.Repository) {
		t.Errorf("%+v became %+v: %v", source, again, err)
	}
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// Whatever a hub lists, requests stay with it, a plan stays in its folder, and errors are safe to print.
func FuzzListing(f *testing.F) {
	entry := func(path string) string {
		return `{"type": "file", "path": "` + path + `", "size": 1, "oid": "` + fakeCommit + `"}`
	}
	f.Add("["+entry("a/m-00001-of-00002.gguf")+","+entry("a/m-00002-of-00002.gguf")+"]", `<//other.test/x?cursor=1>; rel="next"`, "")
	f.Add("["+entry("onnx/model.onnx")+","+entry("m.Q4_0.gguf")+","+entry("b.onnx")+`,{"type": "file", "path": "c.onnx", "lfs": {"oid": "*"}}]`, "", "onnx")
	f.Add("["+entry("../model.onnx")+"]", "", "")
	for _, source := range []string{"hf://o/r@refs/pr/1/onnx/model.onnx", "hf://o/r@a%2Fb:Q4_0", "https://hf.co/o/r/blob/main/x"} {
		f.Add("[]", "", source)
	}
	client, err := NewClient(func(name string) string { return map[string]string{"HF_ENDPOINT": "http://hub.test"}[name] })
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, listing, link, choice string) {
		checkSource(t, choice)
		replies := []string{`{"sha": "` + fakeCommit + `"}`, listing, "[]"}
		client.transport = roundTripFunc(func(r *http.Request) (*http.Response, error) {
			if r.URL.Host != "hub.test" || !strings.HasPrefix(r.URL.Path, "/api/models/o/r/") {
				t.Fatalf("it asked for %v", r.URL)
			}
			response := &http.Response{StatusCode: http.StatusOK, Request: r, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(replies[0]))}
			if replies = replies[1:]; len(replies) == 1 {
				response.Header.Set("Link", link)
			}
			return response, nil
		})
		source, say := Source{"o/r", defaultRevision, choice}, func(string) {}
		found, err := client.resolve(t.Context(), source, say)
		if err == nil {
			for name := range found.files {
				if filepath.Base(name) == checkpointConfig {
					t.Skip("a checkpoint's plan needs its files")
				}
			}
			var p *plan
			if p, err = found.choose(t.Context(), source, say); err == nil {
				for _, item := range p.items {
					if !filepath.IsLocal(item.Name) || item.Size < 0 || found.checkDigest(item.file) != nil {
						t.Errorf("the plan has %+v", item)
					}
				}
			}
		}
		if err != nil {
			if text := strings.ReplaceAll(err.Error(), "\n", ""); infer.Printable(text) != text {
				t.Errorf("the error is not printable: %q", err)
			}
		}
	})
}
