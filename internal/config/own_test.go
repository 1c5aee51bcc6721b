package config

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestOwnSettings(t *testing.T) {
	for _, c := range []struct {
		key, value, message string
		want                Own
	}{
		{"other", "x", "", Own{Snapshot: true}},
		{"neso.pin", "true", "", Own{Pin: true, Snapshot: true}},
		{"neso.snapshot", "0", "", Own{}},
		{"neso.pinned", "true", "'neso.pinned' has no effect; Neso's own are neso.hang_timeout, neso.isolate, neso.", Own{Snapshot: true}},
		{"neso.pin", "yes", `parameter 'neso.pin' is 'yes'; write "true" or "false"`, Own{Snapshot: true}},
		{"neso.hang_timeout", "90s", "", Own{Snapshot: true, HangTimeout: 90 * time.Second}},
		{"neso.hang_timeout", "90", "a time with its unit", Own{Snapshot: true}},
	} {
		c.want.HangTimeout = cmp.Or(c.want.HangTimeout, 5*time.Minute)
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
