package jsontree

import (
	"strings"
	"testing"
)

func TestOrderAndTextSurvive(t *testing.T) {
	value, err := Parse([]byte(`{"z":0,"a":[1.50,null,{},[]],"<é>":"\u2028\"\u0001\n","z":true}`))
	want := `{"z": true, "a": [1.50, null, {}, []], "<é>": "` + "\u2028" + `\"\u0001\n"}`
	if got := Format(value); err != nil || got != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}

func TestWhatIsNotOneValueIsRefused(t *testing.T) {
	for _, text := range []string{"", "{", "1 2", `{"a"}`, strings.Repeat("[", maxDepth+1) + strings.Repeat("]", maxDepth+1)} {
		if _, err := Parse([]byte(text)); err == nil {
			t.Errorf("%.20s was read", text)
		}
	}
}

func TestAHugeTreeIsRefused(t *testing.T) {
	_, err := Parse([]byte("[" + strings.Repeat("[],", maxTokens) + "0]"))
	if err == nil || !strings.Contains(err.Error(), "keys and values") {
		t.Errorf("got %v", err)
	}
}
