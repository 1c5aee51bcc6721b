package cli

import (
	"os"
	"testing"
	"testing/fstest"
)

func TestSettingsForALibraryThatIsPassedOver(t *testing.T) {
	s := &settings{backendConfig: map[string]map[string]string{"both": {"key": "value"}}}
	s.BackendDir = t.TempDir()
	if err := os.CopyFS(s.BackendDir, fstest.MapFS{"both/model.py": {}, "both/libtriton_both.so": {}}); err != nil {
		t.Fatal(err)
	}
	if got := s.checkLibraries(); len(got) != 1 {
		t.Errorf("with the Python-based backend first: got %v", got)
	}
	s.Libraries.TakeOver = []string{"both"}
	if got := s.checkLibraries(); len(got) != 0 {
		t.Errorf("with the library first: got %v", got)
	}
}
