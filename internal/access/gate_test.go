package access

import (
	"fmt"
	"strings"
	"testing"
)

type headers map[string]string

func (h headers) Peek(name string) []byte { return []byte(h[name]) }

func TestAGateNeedsBothTheKeyAndTheRestrictedHeader(t *testing.T) {
	keys, err := OpenKeys("", secretA+" infer;"+secretB+" control", nil)
	var restrictions Restrictions
	if err != nil || restrictions.AddHTTP("model-repository,trace:Admin-Key=a=b:c") != nil {
		t.Fatal(err)
	}
	gate := NewGate(keys, restrictions)
	for _, c := range []struct {
		action Action
		sent   headers
		want   string
	}{
		{Probe, nil, "<nil>"},
		{Infer, nil, "missing or not valid"},
		{Infer, headers{"authorization": "bearer  " + secretA}, "<nil>"},
		{Infer, headers{"authorization": secretA}, "missing or not valid"},
		{Infer, headers{"authorization": "Basic cHJveHk6", "x-api-key": secretA}, "<nil>"},
		{Infer, headers{"x-api-key": secretB}, "with the right 'infer'"},
		{ReadIndex, headers{"x-api-key": secretA}, "with the right 'read' or 'control'"},
		{ChangeModels, headers{"admin-key": "a=b:c"}, "missing or not valid"},
		{ChangeModels, headers{"x-api-key": secretB, "admin-key": "a=b"}, "This API is restricted, expecting header 'Admin-Key'"},
		{ChangeModels, headers{"x-api-key": secretB, "admin-key": "a=b:c"}, "<nil>"},
		{Undeclared, headers{"x-api-key": secretB, "admin-key": "a=b:c"}, "does not offer"},
	} {
		if got := fmt.Sprint(gate.Check(c.action, c.sent)); !strings.Contains(got, c.want) {
			t.Errorf("action %d with %v: got %s, want %s", c.action, c.sent, got, c.want)
		}
	}

	open := NewGate(nil, Restrictions{})
	if open != nil || open.Consumes("Authorization") || !open.IsCredential("Authorization") || open.IsCredential("Admin-Key") {
		t.Error("a server with no secrets claims one")
	}
	if !gate.Consumes("ADMIN-KEY") || !gate.Consumes("X-Api-Key") || gate.Consumes("Cookie") || !gate.IsCredential("admin-key") {
		t.Error("the gate mistakes which headers are its own")
	}
}

func TestMistakenRestrictions(t *testing.T) {
	for text, want := range map[string]string{
		"secret":                      "expected GROUP",
		"health:secret":               "expected GROUP",
		"health:=secret":              "expected GROUP",
		"health:k=":                   "expected GROUP",
		":k=secret":                   "unknown restricted protocol",
		"secret:k=v":                  "unknown restricted protocol",
		"trace,health,trace:k=secret": "restricted protocol 'trace' can not be specified in multiple config groups",
	} {
		if err := new(Restrictions).AddGRPC(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func FuzzRestrictions(f *testing.F) {
	f.Add("health,inference:key=value")
	f.Fuzz(func(t *testing.T, text string) {
		var r Restrictions
		if r.AddHTTP(text) != nil {
			return
		}
		gate, denied := NewGate(nil, r), 0
		for action := Probe; int(action) < len(requirements); action++ {
			if gate.Check(action, headers{}) != nil {
				denied++
			}
		}
		if denied == 0 {
			t.Error("it was accepted, and restricts nothing")
		}
	})
}
