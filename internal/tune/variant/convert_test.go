package variant

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestAConverterThatGoesWrong(t *testing.T) {
	for want, c := range map[string]struct {
		script string
		limit  time.Duration
	}{
		"stopped after 1ms; raise --convert-timeout": {"sleep 600", time.Millisecond},
		"signal: killed (its output is in":           {"kill -KILL $$", time.Minute},
		"the converter failed: no such layer":        {`echo '{"reason": "no such layer"}' > "$3/failure.json"; exit 1`, time.Minute},
	} {
		dir := t.TempDir()
		interpreter, log := filepath.Join(dir, "python"), filepath.Join(dir, "log")
		must(t, os.WriteFile(interpreter, []byte("#!/bin/sh\n"+c.script), 0o755))
		must(t, os.Mkdir(filepath.Join(dir, "library"), 0o755))
		err := runConverter(t.Context(), interpreter, dir, log, c.limit)
		if err == nil || !strings.Contains(explain(err, dir, log).Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
