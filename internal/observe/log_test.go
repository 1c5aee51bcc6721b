package observe

import (
	"regexp"
	"strings"
	"testing"
)

func TestEachLevelHasItsOwnSwitch(t *testing.T) {
	for want, opts := range map[string]LogOptions{
		"DEBUG": {Verbose: 1},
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

func TestAChangeReachesDerivedLoggersOrElseChangesNothing(t *testing.T) {
	var out strings.Builder
	control := NewLogControl(&out, "", LogOptions{Info: true})
	log := control.Logger.With("model", "m")
	for _, bad := range []map[string]any{{"log_file": "f"}, {"log_verbose_level": int64(-1)}, {"log_format": "xml"}, {"log_warning": "no"}, {"other": true}} {
		if bad["log_info"] = false; control.Update(bad) == nil || control.Describe()["log_info"] != true {
			t.Errorf("%v was taken", bad)
		}
	}
	if err := control.Update(map[string]any{"log_info": false, "log_verbose_level": int64(1), "log_format": "json"}); err != nil {
		t.Fatal(err)
	}
	log.Info("hidden")
	log.Debug("shown")
	if got := out.String(); strings.Count(got, "\n") != 1 || !strings.HasSuffix(got, `"msg":"shown","model":"m"}`+"\n") {
		t.Errorf("logged %q", got)
	}
}
