package spelling

import "testing"

func TestNearest(t *testing.T) {
	known := []string{"max_tokens", "min_tokens", "top_k", "n"}
	for name, want := range map[string]string{
		"max_token": "max_tokens", "MaxTokens": "max_tokens", "mni_tokens": "min_tokens", "topk": "top_k",
		"x": "", "colour": "", "": "",
	} {
		if got := Nearest(name, known); got != want {
			t.Errorf("%q: got %q, want %q", name, got, want)
		}
	}
}
