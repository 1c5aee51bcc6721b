package hub

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"neso/internal/backend/llamacpp/gguf/gguftest"
	"neso/internal/repository"
)

// partly sends bytes from to to of content, and then calls next.
func partly(content []byte, from, to int, next func(*http.Request)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(len(content)-from))
		if from > 0 {
			w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", from, len(content)-1, len(content)))
			w.WriteHeader(http.StatusPartialContent)
		}
		_, _ = w.Write(content[from:to])
		_ = http.NewResponseController(w).Flush()
		next(r)
	}
}

func hangUp(*http.Request) {}
func hang(r *http.Request) { <-r.Context().Done() }

func status(code int, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for pair := range slices.Chunk(header, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		w.WriteHeader(code)
	}
}

func TestDownloadSurvives(t *testing.T) {
	files := tinyGGUF(t, gguftest.Options{})
	model := files["model.gguf"]
	whole := func(content []byte) http.HandlerFunc { return partly(content, 0, len(content), hangUp) }
	var trickle []http.HandlerFunc
	trickleRanges := []string{""}
	for i := range 2 * maxAttempts {
		trickle, trickleRanges = append(trickle, partly(model, i, i+1, hangUp)), append(trickleRanges, fmt.Sprintf("bytes=%d-", i+1))
	}
	for name, c := range map[string]struct {
		answers []http.HandlerFunc
		ranges  []string
		takes   time.Duration
	}{
		"a cut":              {[]http.HandlerFunc{partly(model, 0, 1000, hangUp)}, []string{"", "bytes=1000-"}, time.Second},
		"many cuts":          {trickle, trickleRanges, 2 * maxAttempts * time.Second},
		"a stall":            {[]http.HandlerFunc{partly(model, 0, 1000, hang)}, []string{"", "bytes=1000-"}, 31 * time.Second},
		"no answer":          {[]http.HandlerFunc{func(_ http.ResponseWriter, r *http.Request) { hang(r) }}, []string{"", ""}, 31 * time.Second},
		"an outage":          {[]http.HandlerFunc{status(503), status(502), status(500)}, []string{"", "", "", ""}, 7 * time.Second},
		"Retry-After":        {[]http.HandlerFunc{status(429, "Retry-After", "40")}, []string{"", ""}, 40 * time.Second},
		"RateLimit":          {[]http.HandlerFunc{status(429, "RateLimit", `"resolvers";r=0;t=55`)}, []string{"", ""}, 55 * time.Second},
		"an expired address": {[]http.HandlerFunc{status(403)}, []string{"", ""}, time.Second},
		"an ignored range":   {[]http.HandlerFunc{partly(model, 0, 1000, hangUp), whole(model)}, []string{"", "bytes=1000-"}, time.Second},
		"a wrong range":      {[]http.HandlerFunc{partly(model, 0, 1000, hangUp), partly(model, 10, 20, hangUp)}, []string{"", "bytes=1000-", ""}, 3 * time.Second},
		"one bad answer":     {[]http.HandlerFunc{whole(make([]byte, len(model)))}, []string{"", ""}, 0},
		"a slow link": {[]http.HandlerFunc{func(w http.ResponseWriter, _ *http.Request) {
			for piece := range slices.Chunk(model, len(model)/4+1) {
				time.Sleep(20 * time.Second)
				_, _ = w.Write(piece)
			}
		}}, []string{""}, 80 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			withHub(t, files, func(t *testing.T, h *fakeHub) {
				h.onStorage(c.answers...)
				start := time.Now()
				h.adds("hf://o/r", 1, files)
				if got, took := h.ranges(), time.Since(start); !slices.Equal(got, c.ranges) || took != c.takes {
					t.Errorf("asked for %q in %v, want %q in %v", got, took, c.ranges, c.takes)
				}
				if c.takes > lineInterval && !strings.Contains(h.messages.String(), "\nDownloaded ") {
					t.Errorf("no progress in:\n%s", &h.messages)
				}
			})
		})
	}
}

func TestDownloadGivesUp(t *testing.T) {
	files := tinyGGUF(t, gguftest.Options{})
	model := files["model.gguf"]
	for want, answer := range map[string]http.HandlerFunc{
		"the hub answered 503":          status(503),
		"limits the rate":               status(429, "Retry-After", "3600"),
		"nothing arrived for 30s":       partly(model, 0, 10, hang),
		"the connection broke":          partly(model, 0, 10, hangUp),
		"cannot reach " + fakeStorage:   func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"does not have the checksum":    partly(bytes.ToUpper(model), 0, len(model), hangUp),
		"the hub redirects in a circle": status(302, "Location", "/"),
	} {
		t.Run(want, func(t *testing.T) {
			withHub(t, files, func(t *testing.T, h *fakeHub) {
				h.onStorage(slices.Repeat([]http.HandlerFunc{answer}, 50)...)
				if said := h.fails("hf://o/r", "hf://o/r: 'model.gguf': ", want) + h.messages.String(); strings.Contains(said, "signature") {
					t.Errorf("a signed address shows in: %s", said)
				}
			})
		})
	}
}

func TestAnotherRunResumes(t *testing.T) {
	files, other := tinyGGUF(t, gguftest.Options{}), tinyGGUF(t, gguftest.Options{Seed: 1})
	for name, c := range map[string]struct {
		arrives []byte
		then    map[string][]byte
		ranges  []string
	}{
		"the same file":  {files["model.gguf"], files, []string{"bytes=1000-"}},
		"a damaged part": {make([]byte, 2000), files, []string{"bytes=1000-", ""}},
		"a changed file": {files["model.gguf"], other, []string{""}},
	} {
		t.Run(name, func(t *testing.T) {
			withHub(t, files, func(t *testing.T, h *fakeHub) {
				h.onStorage(partly(c.arrives, 0, 1000, hang))
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				if _, err := h.pullWith(ctx, "hf://o/r"); err == nil || !strings.Contains(err.Error(), "interrupted\nThe same command resumes") {
					t.Fatal(err)
				}
				if models, _, err := repository.Scan(h.root); len(models) > 0 || err != nil {
					t.Errorf("a server would find %v, %v", models, err)
				}
				h.ranges()
				h.files = c.then
				h.adds("hf://o/r", 1, c.then)
				if got := h.ranges(); !slices.Equal(got, c.ranges) {
					t.Errorf("asked for %q, want %q", got, c.ranges)
				}
			})
		})
	}
}

func TestTokenGoesOnlyToTheHub(t *testing.T) {
	files := tinyGGUF(t, gguftest.Options{})
	for variable, tokenFile := range map[string]string{
		"HF_TOKEN": "", "HF_TOKEN_PATH": "", "HF_HOME": "token", "XDG_CACHE_HOME": "huggingface/token", "HOME": ".cache/huggingface/token",
	} {
		withHub(t, files, func(t *testing.T, h *fakeHub) {
			h.env[variable] = fakeToken
			if variable != "HF_TOKEN" {
				h.env[variable] = filepath.Join(t.TempDir(), "place")
				path := filepath.Join(h.env[variable], tokenFile)
				_ = os.MkdirAll(filepath.Dir(path), 0o700)
				if err := os.WriteFile(path, []byte(fakeToken+"\n"), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
				renamed := strings.Contains(r.URL.Path, "/old/name/")
				if renamed {
					http.Redirect(w, r, strings.Replace(r.URL.RequestURI(), "/old/name/", "/o/r/", 1), http.StatusTemporaryRedirect)
				}
				return renamed
			}
			h.adds("hf://old/name", 1, files)
			for _, r := range h.requests {
				if got := r.Header.Get("Authorization"); (got == "Bearer "+fakeToken) != (r.Host == "hub.test") {
					t.Errorf("%s: %s%s got the authorization %q", variable, r.Host, r.URL.Path, got)
				}
			}
		})
	}
}

func TestRefusals(t *testing.T) {
	listing := func(entry string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, `[{"type": "file", %s}]`, entry) }
	}
	for _, c := range []struct {
		source, token, at string
		answer            http.HandlerFunc
		want              string
	}{
		{source: "hf://o/missing", want: "check the name and the revision, and if it is private, set HF_TOKEN"},
		{source: "hf://o/r@nope", want: "hf://o/r@nope: the repository has no such revision"},
		{"hf://o/r", fakeToken, "/revision/", status(404, "X-Error-Code", "RepoNotFound"), "check that the token in HF_TOKEN may read it"},
		{"hf://o/r", fakeToken, "/revision/", status(401, "X-Error-Message", "Bad token "+fakeToken), "refused the token in HF_TOKEN (401 Unauthorized: 'Bad token ***')"},
		{source: "hf://o/r", token: fakeToken + "\nx", want: "the token in HF_TOKEN has characters"},
		{"hf://o/r", "", "/resolve/", status(401, "X-Error-Code", "GatedRepo"), "gated; accept its terms on its page on the hub, and set HF_TOKEN"},
		{"hf://o/r", fakeToken, "/resolve/", status(403, "X-Error-Code", "GatedRepo"), "may read gated repositories"},
		{"hf://o/r", "", "/tree/", listing(`"path": "a.gguf", "lfs": {"oid": "****"}`), "gated"},
		{"hf://o/r", "", "/tree/", listing(`"path": "a.gguf"`), "no checksum for 'a.gguf'"},
		{"hf://o/r", "", "/tree/", listing(`"path": "../a.gguf"`), "which no repository can have"},
		{"hf://o/r", "", "/tree/", listing(`"path": "pytorch_model.bin"`), "it has no safetensors checkpoint, GGUF file or ONNX model"},
		{"hf://o/r", "", "/tree/", listing(`"path": "a-00001-of-00002.gguf", "oid": "` + fakeCommit + `"`), "needs 'a-00002-of-00002.gguf', which the repository lacks"},
		{"hf://o/r", "", "/tree/", listing(`"path": "a.onnx", "size": 17000000000000, "oid": "` + fakeCommit + `"`), "the download needs 15.5 TiB, and the disk of"},
		{"hf://o/r", "", "/revision/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") }, "does not answer as a hub does"},
	} {
		withHub(t, map[string][]byte{"a.gguf": []byte("GGUF")}, func(t *testing.T, h *fakeHub) {
			h.env["HF_TOKEN"] = c.token
			h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
				answers := c.answer != nil && strings.Contains(r.URL.Path, c.at)
				if answers {
					c.answer(w, r)
				}
				return answers
			}
			start := time.Now()
			if said := h.fails(c.source, c.want); strings.Contains(said, fakeToken) || time.Since(start) > 0 || len(h.ranges())+len(h.staged()) > 0 {
				t.Errorf("it showed the token, tried again, downloaded or left a folder: %s", said)
			}
		})
	}
}

func TestRedirectMayNotDropTLS(t *testing.T) {
	request := func(address string) *http.Request {
		r, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
		return r
	}
	first := []*http.Request{request("https://hub.test/")}
	if checkRedirect(request("http://hub.test/"), first) == nil || checkRedirect(request("https://cdn.test/"), first) != nil {
		t.Error("want http refused and https followed")
	}
}
