package cli

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestServerURL(t *testing.T) {
	for given, want := range map[string]string{
		"models":                  "http://models:8000",
		"models:81/":              "http://models:81",
		"[::1]":                   "http://[::1]:8000",
		"https://models/a/prefix": "https://models/a/prefix",
		"grpc://models:8001":      "<nil>",
		"models:http":             "<nil>",
		"models?a":                "<nil>",
	} {
		if got, _ := parseServerURL(given); fmt.Sprint(got) != want {
			t.Errorf("%s: got %v, want %s", given, got, want)
		}
	}
}

// runAgainst runs a model command against a server that has one answer to everything.
func runAgainst(t *testing.T, status int, answer string, args ...string) (string, error) {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		fmt.Fprint(w, answer)
	}))
	defer server.Close()
	var out strings.Builder
	root := newRoot("neso")
	root.SetOut(&out)
	root.SetArgs(append([]string{"model", "-u", server.URL}, args...))
	err := root.ExecuteContext(t.Context())
	return out.String(), err
}

func TestModelListEscapesTheServersText(t *testing.T) {
	got, err := runAgainst(t, 200, `[{"name":"never"}, {"name":"ranker","version":"12","state":"READY"},
		{"name":"a\tb","state":"UNAVAILABLE","reason":"line 2:\r\n  \u001b[2J\n"}]`, "list")
	want := `MODEL   VERSION  STATE        REASON
never   -        -
ranker  12       READY
a\tb    -        UNAVAILABLE  line 2:
                                \x1b[2J
`
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
}

func TestModelCommandsExplainOtherServers(t *testing.T) {
	for _, c := range []struct {
		status       int
		answer, want string
		args         []string
	}{
		{404, `{"error":"Not Found"}`, "if it is Triton, copy the version", []string{"push", "m", t.TempDir()}},
		{400, "", "if it is Triton, load it", []string{"rollback", "m"}},
		{200, "<html>", "as no inference server would", []string{"load", "m"}},
		{302, "", "302 Found", []string{"list"}},
		{500, `{"error":"\u001b]0;title\u0007"}`, `\x1b]0;title\a`, []string{"load", "m"}},
	} {
		if out, err := runAgainst(t, c.status, c.answer, c.args...); out != "" || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%v: got %q and %v, want %s", c.args, out, err, c.want)
		}
	}
}
