package cli

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
)

func runDiff(t *testing.T, args ...string) (status int, message string) {
	root := newRoot("neso")
	args = append([]string{"diff"}, args...)
	words, err := normalize(root, args)
	if err == nil {
		root.SetArgs(words)
		root.SetOut(io.Discard)
		err = root.ExecuteContext(t.Context())
	}
	if err == nil {
		return 0, ""
	}
	return root.failureStatus(args, err), err.Error()
}

// watchCredentials serves one model, and notes the credentials of every call.
func watchCredentials(t *testing.T) (address string, seen func() string) {
	var mu sync.Mutex
	all := map[string]bool{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		all[r.Header.Get("Authorization")+"|"+r.Header.Get("X-Secret")] = true
		const x = `[{"name": "X", "datatype": "INT8", "shape": [1], "data": [1]}]`
		if strings.HasSuffix(r.URL.Path, "/index") {
			fmt.Fprint(w, `[{"name": "m"}]`)
		} else {
			fmt.Fprint(w, `{"inputs": `+x+`, "outputs": `+x+`}`)
		}
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String(), func() string {
		mu.Lock()
		defer mu.Unlock()
		defer clear(all)
		return strings.Join(slices.Sorted(maps.Keys(all)), " and ")
	}
}

func TestDiffKeepsEachSidesCredentialsToIt(t *testing.T) {
	a, seenByA := watchCredentials(t)
	b, seenByB := watchCredentials(t)
	t.Setenv("NESO_API_KEY", "neither")
	check := func(wantA, wantB string, args ...string) {
		t.Helper()
		status, message := runDiff(t, args...)
		if gotA, gotB := seenByA(), seenByB(); status != 0 || gotA != wantA || gotB != wantB {
			t.Errorf("%q: status %d, %s; A saw %q and B %q", args, status, message, gotA, gotB)
		}
	}
	check("|", "|", a, b)
	check("Bearer one|", "|two", a, b, "--a-api-key=one", "--b-header=X-Secret: two")
	check("Basic dTpw|", "|", "http://u:p@"+a, b)
	t.Setenv("NESO_B_API_KEY", "two")
	check("|", "Bearer two|", a, b)
	check("Bearer one|", "", a, "--a-api-key=one", "--a-version=1", "--b-version=2")
}

func TestDiffExplainsABadCommandLine(t *testing.T) {
	address, _ := watchCredentials(t)
	for line, want := range map[string]string{
		"":                                    "expected two servers' addresses",
		"@":                                   "nothing to compare it with",
		"@ @ --tolerence=1":                   "unknown flag",
		"@ @ --mismatches=2":                  "from 0 to 1",
		"@ @ -H X-Secret:hunter2":             "use --a-header or --b-header",
		"@ ftp://hunter2":                     "the address of B: expected",
		"@ @ --b-tls-ca=ca.pem":               "B has TLS flags",
		"@ @ --b-model=n":                     "give one -m",
		"@ --b-version=2 --b-api-key=hunter2": "remove --b-api-key",
		"@ @ --requests=f -b 2":               "remove --batch-size",
		"@ @ --input-data=f":                  "name it with -m",
		"@ @ --shape=Y:1":                     "none of the models has an input 'Y'",
	} {
		status, message := runDiff(t, strings.Fields(strings.ReplaceAll(line, "@", address))...)
		if status != 2 || !strings.Contains(message, want) || strings.Contains(message, "hunter2") {
			t.Errorf("%q: got status %d and %q, want %q", line, status, message, want)
		}
	}
}
