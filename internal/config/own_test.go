package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestOwnSettings(t *testing.T) {
	for _, c := range []struct {
		key, value, message string
		want                Own
	}{
		{"other", "x", "", Own{Snapshot: true}},
		{"neso.pin", "true", "", Own{Pin: true, Snapshot: true}},
		{"neso.snapshot", "0", "", Own{}},
		{"neso.pinned", "true", "'neso.pinned' has no effect; Neso's own are neso.pin and neso.snapshot", Own{Snapshot: true}},
		{"neso.pin", "yes", `parameter 'neso.pin' is 'yes'; write "true" or "false"`, Own{Snapshot: true}},
	} {
		d, err := FromJSON(t.TempDir(), fmt.Sprintf(`{"backend": "onnxruntime", "parameters": {%q: {"string_value": %q}}}`, c.key, c.value))
		if err != nil {
			t.Fatal(err)
		}
		err = d.Resolve("m", Options{})
		said := strings.Join(d.warnings, "")
		if err != nil {
			said = err.Error()
		}
		if got := OwnSettings(d.Config()); got != c.want || !strings.Contains(said, c.message) || (said == "") != (c.message == "") {
			t.Errorf("%s=%s: got %+v and %q, want %+v and %q", c.key, c.value, got, said, c.want, c.message)
		}
	}
}
