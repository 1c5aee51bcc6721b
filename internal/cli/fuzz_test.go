package cli

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"neso/internal/infer"
)

// Every flag of serve, perf and tune takes any value, or refuses it in words that are safe to print.
// The input is read as a command line too.
func FuzzFlags(f *testing.F) {
	for _, seed := range []string{
		"", "1", "true", "-1", "1e9", "64MiB", "30s", "1:16:4", "a:b:c:int", "x:3,4", "onnxruntime,key=value", "Name: value",
		"https://[::1]:8000/v1", "a,b=c;d", "\x1b[2J:\x1b=\x1b,\x1b",
		"--model-repo a --exit-on 0 --log-verbose=1 --allow-http --id x --help -- --y",
	} {
		f.Add(seed)
	}
	root := newRoot(tritonName)
	f.Fuzz(func(t *testing.T, value string) {
		checkCommandLine(t, root, value)
		// Afresh, as repeatable flags keep what they are given.
		for _, g := range slices.Concat(new(settings).flags(), new(perfSettings).flagGroups(), new(tuneSettings).flags()) {
			for _, given := range g.flags {
				if given.arg == "FILE" || given.arg == "DIR" || given.arg == "PATH" {
					continue // a path is the system's to read
				}
				err := given.set(value)
				// The log escapes a warning.
				if _, warns := errors.AsType[inert](err); err != nil && !warns && infer.Printable(err.Error()) != err.Error() {
					t.Errorf("--%s: %q", given.name, err)
				}
			}
		}
	})
}

// Rewriting a command line gives flags that are spelt in full, and doing it again changes nothing.
func checkCommandLine(t *testing.T, root *program, line string) {
	words, err := normalize(root, strings.Split(line, " "))
	if err != nil {
		if infer.Printable(err.Error()) != err.Error() {
			t.Errorf("the error is not printable: %q", err)
		}
		return
	}
	if again, err := normalize(root, words); err != nil || !slices.Equal(again, words) {
		t.Errorf("%q became %q: %v", words, again, err)
	}
	for _, word := range words {
		if word == "--" {
			return
		}
		name, _, _ := strings.Cut(word, "=")
		if name, isFlag := strings.CutPrefix(name, "--"); isFlag && name != "help" && root.Flags().Lookup(name) == nil {
			t.Errorf("%q has --%s", words, name)
		}
	}
}

// A chat's answer is whole only if the server said so, and a stream that is cut shows a part of the same.
func FuzzChatEvents(f *testing.F) {
	f.Add(`data: {"choices": [{"delta": {"content": "a"}}]}`+"\r\n\r\n: ping\n"+`data:{"choices": [{"finish_reason": "stop"}]}`+"\ndata: [DONE]\n", uint(60))
	f.Add(`data: {"error": {"message": "no"}}`, uint(9))
	f.Fuzz(func(t *testing.T, stream string, cut uint) {
		read := func(stream string) (shown string) {
			_, err := readChatEvents(strings.NewReader(stream), func(text string) error {
				shown += text
				return nil
			})
			if err == nil && !strings.Contains(stream, "[DONE]") {
				t.Errorf("%q passed for a whole answer", stream)
			}
			return shown
		}
		if _, err := readChatEvents(strings.NewReader(stream), func(string) error { return nil }); err != nil {
			return
		}
		if whole, part := read(stream), read(stream[:cut%uint(len(stream))]); !strings.HasPrefix(whole, part) {
			t.Errorf("the whole gave %q, and a part %q", whole, part)
		}
	})
}
