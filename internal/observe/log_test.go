package observe

import (
	"regexp"
	"strings"
	"testing"
)

func TestEachLevelHasItsOwnSwitch(t *testing.T) {
	for want, opts := range map[string]LogOptions{
		"DEBUG": {Verbose: true},
		"INFO":  {Info: true},
		"WARN":  {Warning: true},
		"ERROR": {Error: true},
	} {
		var out strings.Builder
		log := NewLogger(&out, opts).With("model", "m").WithGroup("g")
		log.Debug("text")
		log.Info("text")
		log.Warn("text")
		log.Error("text")
		if got := out.String(); strings.Count(got, "\n") != 1 || !strings.Contains(got, "level="+want) {
			t.Errorf("%+v logged %q, want only %s", opts, got, want)
		}
	}
}

func TestFormatsKeepUsersTextOnOneLine(t *testing.T) {
	for format, want := range map[LogFormat]string{
		LogDefault: `^time=\S+T\d\d:\d\d:\d\d\.\d{3}\S+ level=INFO msg=loaded model="a\\nb\\x1b\[2J"\n$`,
		LogISO8601: `^time=\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ level=INFO msg=loaded model="a\\nb\\x1b\[2J"\n$`,
		LogJSON:    `^\{"time":"\S+","level":"INFO","msg":"loaded","model":"a\\nb\\u001b\[2J"\}\n$`,
	} {
		var out strings.Builder
		NewLogger(&out, LogOptions{Format: format, Info: true}).Info("loaded", "model", "a\nb\x1b[2J")
		if !regexp.MustCompile(want).MatchString(out.String()) {
			t.Errorf("%s logged %q, want %s", format, out.String(), want)
		}
	}
}
