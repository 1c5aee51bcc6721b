package httpapi

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"neso/internal/access"
	"neso/internal/access/accesstest"
)

// servedRights maps each call, as in "GET /v2/models/{model}", to the rights that admit it.
func servedRights(t *testing.T) map[string][]string {
	gate := keyed(t).Access
	admitting := func(action access.Action) []string {
		rights := []string{}
		if !gate.Guards(action) {
			return rights
		}
		for _, right := range []string{"infer", "read", "control"} {
			if gate.Check(action, standardHeaders{"X-Api-Key": {accesstest.Key(right)}}) == nil {
				rights = append(rights, right)
			}
		}
		return rights
	}
	template := strings.NewReplacer("MODEL", "{model}", "VERSION", "{version}", "REGION", "{region}")
	served := map[string][]string{}
	for _, r := range routes {
		path := "/" + template.Replace(strings.Join(r.segments, "/"))
		if r.get != nil {
			served["GET "+path] = admitting(r.getAction)
		}
		if r.post != nil {
			served["POST "+path] = admitting(r.postAction)
		}
	}
	return served
}

func describedRights(t *testing.T, document string) map[string][]string {
	var parsed struct {
		Paths map[string]map[string]json.RawMessage
	}
	if err := json.Unmarshal([]byte(document), &parsed); err != nil {
		t.Fatal(err)
	}
	described := map[string][]string{}
	for path, item := range parsed.Paths {
		delete(item, "parameters")
		for method, text := range item {
			var operation struct {
				Rights   []string `json:"x-rights"`
				Security []any
			}
			if err := json.Unmarshal(text, &operation); err != nil {
				t.Fatal(err)
			}
			call := strings.ToUpper(method) + " " + path
			described[call] = operation.Rights
			if open := operation.Security != nil && len(operation.Security) == 0; open != (len(operation.Rights) == 0) {
				t.Errorf(`%s: "security" must be [] exactly if "x-rights" is`, call)
			}
		}
	}
	return described
}

func TestTheDescriptionHasEveryRouteWithItsRights(t *testing.T) {
	reply := start(t, &fake{}, Options{}).do("GET /openapi.json", "")
	reply.want(t, http.StatusOK, `"openapi"`).wantHeader(t, "Content-Type", jsonType)
	anyOrder := cmpopts.SortSlices(strings.Compare)
	if diff := cmp.Diff(servedRights(t), describedRights(t, reply.body), anyOrder); diff != "" {
		t.Errorf("edit openapi.json to match the routes (-served +described):\n%s", diff)
	}
}
