package jsontree

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
)

// A tree says what encoding/json reads, and keeps its order through Format.
func FuzzParse(f *testing.F) {
	f.Add(`{"b": [1, -0.5e3, true, null], "a": {"": "\u0000\"\\\ud83d\ude00\ud800"}, "b": 2}`)
	decode := func(text string) (value any) {
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		_ = decoder.Decode(&value)
		return value
	}
	f.Fuzz(func(t *testing.T, text string) {
		tree, err := Parse([]byte(text))
		shallow := strings.Count(text, "[")+strings.Count(text, "{") <= maxDepth
		if valid := json.Valid([]byte(text)); err == nil && !valid || err != nil && valid && shallow {
			t.Fatalf("json.Valid is %v, but Parse gave %v", valid, err)
		} else if err != nil {
			return
		}
		printed := Format(tree)
		if again, err := Parse([]byte(printed)); err != nil || Format(again) != printed || !reflect.DeepEqual(decode(printed), decode(text)) {
			t.Errorf("it was printed as %s: %v", printed, err)
		}
	})
}
