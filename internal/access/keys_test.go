package access

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

const (
	secretA = "secret-aaaaaaaaaaaa"
	secretB = "secret-bbbbbbbbbbbb"
	// The digests are sha256sum's.
	digestOfB     = "sha256:df15d215fa84f4b4412c6d815ab7254a4eecc7f6783339bd41b3f670fa0fc4ee"
	digestOfShort = "sha256:f9b0078b5df596d2ea19010c001bbd009e651de2c57e8fb7e355f31eb9d3f739" // of "short"
	digestOfEmpty = "sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
)

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func keyFile(t *testing.T, text string) string {
	t.Helper()
	return write(t, filepath.Join(t.TempDir(), "keys"), text)
}

func wantRights(t *testing.T, keys *Keys, a, b Rights) {
	t.Helper()
	if gotA, gotB := keys.rightsOf([]byte(secretA)), keys.rightsOf([]byte(secretB)); gotA != a || gotB != b {
		t.Errorf("the rights are [%v] and [%v], want [%v] and [%v]", gotA, gotB, a, b)
	}
}

func TestSpellingsOfAKeyFile(t *testing.T) {
	plain := secretA + " infer,read\n" + secretB + " control"
	for _, text := range []string{
		plain,
		"\ufeff# the web app\r\n\r\n  " + secretA + "\tInfer, READ # ours\r\n" + secretB + ",control\r\n",
		secretA + " infer read\r" + digestOfB + "\u00a0control\r",
		"\xff\xfe" + strings.Join(strings.Split(plain, ""), "\x00") + "\x00",
	} {
		keys, err := OpenKeys(keyFile(t, text), "", nil)
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		wantRights(t, keys, InferRight|ReadRight, ControlRight)
	}
}

func TestOnlyTheWholeKeyCounts(t *testing.T) {
	keys, err := OpenKeys("", secretA+" infer;"+digestOfB+" read;"+digestOfEmpty+" read;"+digestOfShort+" read", nil)
	if err != nil {
		t.Fatal(err)
	}
	wantRights(t, keys, InferRight, ReadRight)
	for _, sent := range []string{"", "short", secretA[:len(secretA)-1], secretA + "a", strings.ToUpper(secretA), digestOfB} {
		if got := keys.rightsOf([]byte(sent)); got != 0 {
			t.Errorf("%q has the right %v", sent, got)
		}
	}
}

func TestMistakesNameTheLineAndNoKey(t *testing.T) {
	for text, want := range map[string]string{
		"# none yet\n":                            "there are no API keys",
		"\n" + secretA:                            "keys: line 2: the key has no rights",
		"infer " + secretA:                        "line 1: a word after the key is not a right",
		secretA + " infer;read":                   "not a right",
		"secret infer":                            "at least 16 characters",
		`"` + secretA + `" infer`:                 "no quotes",
		"sha256:" + secretA + " infer":            "64 hexadecimal digits",
		secretB + " read\n" + digestOfB + " read": "line 2: it has the key of line 1",
	} {
		if _, err := OpenKeys(keyFile(t, text), "", nil); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
	if _, err := OpenKeys("", secretA+" read;"+secretB, nil); err == nil || !strings.HasPrefix(err.Error(), "NESO_API_KEYS: entry 2:") {
		t.Errorf("got %v", err)
	}
}

func TestAChangedFileTakesEffectUnlessItIsBroken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		file := keyFile(t, secretA+" infer")
		keys, err := OpenKeys(file, secretB+" read", slog.New(slog.NewTextHandler(&log, nil)))
		if err != nil {
			t.Fatal(err)
		}
		go keys.Watch(t.Context())
		polls := func(n int) {
			time.Sleep(time.Duration(n) * pollInterval)
			synctest.Wait()
		}

		write(t, file, "") // as a writer leaves it for a moment
		polls(1)
		wantRights(t, keys, InferRight, ReadRight)
		write(t, file, secretA+" control")
		polls(2)
		wantRights(t, keys, ControlRight, ReadRight)

		write(t, file, secretA+" contr")
		polls(10)
		if err := os.Remove(file); err != nil {
			t.Fatal(err)
		}
		polls(10)
		wantRights(t, keys, ControlRight, ReadRight)
		if text := log.String(); strings.Count(text, "cannot reload the API keys") != 2 || strings.Contains(text, "secret") {
			t.Errorf("want each failure once, and no key:\n%s", text)
		}

		write(t, file, "# revoked")
		polls(2)
		wantRights(t, keys, 0, ReadRight)
	})
}

func TestKeysFromAPipeAreReadOnce(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	go func() { _ = os.WriteFile(pipe, []byte(secretA+" infer"), 0) }()
	keys, err := OpenKeys(pipe, "", nil)
	if err != nil {
		t.Fatal(err)
	}
	if again := keys.file.read(); !again.equal(keys.file.last) {
		t.Errorf("a second reading is %v", again)
	}
}

// A file that is cut short, as one being written is, must grant nothing that the whole does not.
func FuzzKeys(f *testing.F) {
	f.Add(secretA+" infer,read # ours\r\n"+digestOfB+" control", uint(25))
	f.Add(secretA+" infer", uint(17))
	f.Fuzz(func(t *testing.T, text string, cut uint) {
		whole, err := parseKeys(text, "line")
		if err != nil {
			return
		}
		part, _ := parseKeys(text[:cut%uint(len(text)+1)], "line")
		for i, k := range part {
			if k.rights == 0 || k.digest != whole[i].digest || k.rights&^whole[i].rights != 0 {
				t.Errorf("key %d gains by the cut", i)
			}
		}
	})
}
