package hub

import (
	"bytes"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"neso/internal/backend/llamacpp/gguf/gguftest"
)

const (
	fakeCommit = "0123456789abcdef0123456789abcdef01234567"
	// fakeStorage is a subdomain, to which net/http by itself would pass the token.
	fakeStorage = "cdn.hub.test"
	fakeToken   = "hf_madeUpForThisTest"
)

// A fakeHub has the repository o/r. It is reached through pipes, so it runs on fake time
// and answers for every host.
type fakeHub struct {
	t     *testing.T
	root  string
	env   map[string]string
	files map[string][]byte
	// intercept reports whether it has answered a request.
	intercept func(http.ResponseWriter, *http.Request) bool
	conns     chan net.Conn

	mu       sync.Mutex
	requests []*http.Request
	messages bytes.Buffer
}

func withHub(t *testing.T, files map[string][]byte, test func(*testing.T, *fakeHub)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		h := &fakeHub{t: t, root: filepath.Join(t.TempDir(), "models"), files: maps.Clone(files), conns: make(chan net.Conn)}
		h.env = map[string]string{"HF_ENDPOINT": "http://hub.test"}
		server := &http.Server{Handler: h}
		go func() { _ = server.Serve(h) }()
		defer server.Close()
		synctest.Wait()
		test(t, h)
	})
}

func (h *fakeHub) Accept() (net.Conn, error) {
	if conn, ok := <-h.conns; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (h *fakeHub) Close() error { close(h.conns); return nil }
func (*fakeHub) Addr() net.Addr { return &net.UnixAddr{} }

func (h *fakeHub) Write(p []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.messages.Write(p)
}

func inLFS(name string) bool { return !strings.HasSuffix(name, ".json") }

func (h *fakeHub) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h.mu.Lock()
	h.requests = append(h.requests, r)
	h.mu.Unlock()
	if h.intercept != nil && h.intercept(w, r) {
		return
	}
	switch name, isFile := strings.CutPrefix(r.URL.Path, "/o/r/resolve/"+fakeCommit+"/"); {
	case r.Host == fakeStorage:
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(h.files[r.URL.Query().Get("file")]))
	case isFile && inLFS(name):
		http.Redirect(w, r, "http://"+fakeStorage+"/?signature=private&file="+strings.NewReplacer(" ", "%20", "#", "%23").Replace(name), http.StatusFound)
	case isFile:
		_, _ = w.Write(h.files[name])
	case r.URL.EscapedPath() == "/api/models/o/r/revision/main", r.URL.EscapedPath() == "/api/models/o/r/revision/refs%2Fpr%2F1":
		fmt.Fprintf(w, `{"sha": %q}`, fakeCommit)
	case r.URL.Path == "/api/models/o/r/tree/"+fakeCommit && r.URL.Query().Get("recursive") == "true":
		h.list(w, r)
	case strings.HasPrefix(r.URL.Path, "/api/models/o/r/revision/"):
		w.Header().Set("X-Error-Code", "RevisionNotFound")
		w.WriteHeader(http.StatusNotFound)
	default:
		w.Header().Set("X-Error-Message", "Invalid username or password.")
		w.WriteHeader(http.StatusUnauthorized)
	}
}

// list gives one file a page.
func (h *fakeHub) list(w http.ResponseWriter, r *http.Request) {
	names := slices.Sorted(maps.Keys(h.files))
	at, _ := strconv.Atoi(r.URL.Query().Get("cursor"))
	if at+1 < len(names) {
		w.Header().Set("Link", fmt.Sprintf(`<http://%s%s?recursive=true&cursor=%d>; rel="next"`, r.Host, r.URL.Path, at+1))
	}
	content := h.files[names[at]]
	entry := map[string]any{"type": "file", "path": names[at], "size": len(content)}
	entry["oid"] = fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content)))
	if inLFS(names[at]) {
		entry["oid"], entry["lfs"] = fakeCommit, map[string]any{"oid": fmt.Sprintf("%x", sha256.Sum256(content))}
	}
	_ = json.NewEncoder(w).Encode([]any{map[string]any{"type": "directory", "path": "folder"}, entry})
}

func (h *fakeHub) pullWith(ctx context.Context, text string) (Result, error) {
	source, err := ParseSource(text)
	if err != nil {
		return Result{}, err
	}
	client, err := NewClient(func(name string) string { return h.env[name] })
	if err != nil {
		return Result{}, err
	}
	client.transport = &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		ours, theirs := net.Pipe()
		h.conns <- theirs
		return ours, nil
	}}
	return client.Pull(ctx, source, h.root, "m", h)
}

// adds pulls, and checks that the result is a new version with just these files.
func (h *fakeHub) adds(source string, version int64, want map[string][]byte) {
	h.t.Helper()
	result, err := h.pullWith(h.t.Context(), source)
	dir := filepath.Join(h.root, "m", fmt.Sprint(version))
	if err != nil || result != (Result{"m", version, dir, fakeCommit, true}) {
		h.t.Fatalf("got %+v, %v; want version %d to be added", result, err, version)
	}
	got := filesUnder(h.t, dir)
	delete(got, recordFile)
	if !maps.EqualFunc(got, want, bytes.Equal) {
		h.t.Errorf("the version has other files or contents than wanted: %s", cmp.Diff(slices.Sorted(maps.Keys(want)), slices.Sorted(maps.Keys(got))))
	}
	if left := h.staged(); len(left) > 0 {
		h.t.Errorf("left behind: %v", left)
	}
}

// fails pulls, and checks the error's words and that no version was added.
func (h *fakeHub) fails(source string, words ...string) string {
	h.t.Helper()
	versions := filepath.Join(h.root, "m", "[0-9]*")
	before, _ := filepath.Glob(versions)
	_, err := h.pullWith(h.t.Context(), source)
	for _, want := range words {
		if err == nil || !strings.Contains(err.Error(), want) {
			h.t.Fatalf("got %v, want an error with %q", err, want)
		}
	}
	if after, _ := filepath.Glob(versions); !slices.Equal(before, after) {
		h.t.Errorf("the versions went from %v to %v", before, after)
	}
	return err.Error()
}

func (h *fakeHub) staged() []string {
	beside, _ := filepath.Glob(filepath.Join(h.root, ".*"))
	within, _ := filepath.Glob(filepath.Join(h.root, "m", ".*"))
	return append(beside, within...)
}

// ranges has the Range header of each request to the storage since the last call.
func (h *fakeHub) ranges() (all []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, r := range h.requests {
		if r.Host == fakeStorage {
			all = append(all, r.Header.Get("Range"))
		}
	}
	h.requests = nil
	return all
}

// onStorage has the first requests for LFS files answered by these, in turn.
func (h *fakeHub) onStorage(answers ...http.HandlerFunc) {
	h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		h.mu.Lock()
		if r.Host != fakeStorage || len(answers) == 0 {
			h.mu.Unlock()
			return false
		}
		answer := answers[0]
		answers = answers[1:]
		h.mu.Unlock()
		answer(w, r)
		return true
	}
}

func (h *fakeHub) put(name string, content []byte) {
	path := filepath.Join(h.root, "m", name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		h.t.Fatal(err)
	}
	if err := os.WriteFile(path, content, 0o644); err != nil {
		h.t.Fatal(err)
	}
}

func filesUnder(t *testing.T, dir string) map[string][]byte {
	files, root := map[string][]byte{}, os.DirFS(dir)
	if err := fs.WalkDir(root, ".", func(name string, e fs.DirEntry, err error) error {
		if err == nil && !e.IsDir() {
			files[name], err = fs.ReadFile(root, name)
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	return files
}

func tinyGGUF(t *testing.T, options gguftest.Options) map[string][]byte {
	dir := t.TempDir()
	gguftest.Write(t, dir, options)
	return filesUnder(t, dir)
}
