package worker

import (
	"bytes"
	"encoding/json"
	"testing"
)

// A message's rarer fields pass from one process to the next unchanged.
func FuzzExtras(f *testing.F) {
	f.Add(`{"id": "é", "parameters": {"b": 1.0, "a": 18446744073709551615, "c": "\u0000", "d": true, "e": -1e400}}`)
	f.Add(`{"parameters": {"b": 1e21, "a": -0}, "sequence_id": 7, "sequence_start": true, "timeout": 1, "error": {"code": 3, "message": "no"}}`)
	f.Fuzz(func(t *testing.T, text string) {
		var first, second extras
		if json.Unmarshal([]byte(text), &first) != nil {
			return
		}
		sent, err := json.Marshal(&first)
		if err == nil {
			err = json.Unmarshal(sent, &second)
		}
		if resent, _ := json.Marshal(&second); err != nil || !bytes.Equal(resent, sent) {
			t.Fatalf("%s became %s: %v", sent, resent, err)
		}
		for i, p := range first.Parameters {
			if second.Parameters[i] != p {
				t.Errorf("%#v became %#v", p, second.Parameters[i])
			}
		}
	})
}
