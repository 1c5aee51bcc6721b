package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"neso/internal/infer"
	"neso/internal/repository"
)

// The digest of "abc", from RFC 1321.
const abc = "900150983cd24fb0d6963f7d28e17f72"

func withChecksum(key, value string) string {
	return fmt.Sprintf("model_repository_agents { agents { name: 'checksum'\nparameters { key: %q value: %q } } }", key, value)
}

func TestChecksums(t *testing.T) {
	dir := modelDir(t, "m", map[string]string{"1/model.onnx": "abc", "a:b": "abc", "empty": "", "../outside": "abc"})
	if err := syscall.Mkfifo("m/pipe", 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ key, value, want string }{
		{"MD5:1/model.onnx", abc, ""},
		{"md5:./a:b", strings.ToUpper(abc), ""},
		{"MD5:empty", "d41d8cd98f00b204e9800998ecf8427e", ""},
		{"MD5:empty", abc, "c:2: Mismatched MD5 hash for file 'empty': it is d41d8cd98f00b204e9800998ecf8427e, and should be " + abc},
		{"MD5:absent", abc, "c:2: cannot verify a checksum"},
		{"MD5:1", abc, "'m/1' is not a regular file"},
		{"MD5:pipe", abc, "'m/pipe' is not a regular file"},
		{"MD5:../outside", abc, "stays within the model's folder"},
		{"MD5:/m/empty", abc, "stays within the model's folder"},
		{"CRC:empty", abc, "cannot read the key 'CRC:empty'"},
		{"MD5", abc, "cannot read the key 'MD5'"},
		{"MD5:empty", abc[2:], "32 hexadecimal digits"},
	} {
		d, err := parse(withChecksum(c.key, c.value))
		if err == nil {
			err = d.VerifyChecksums(t.Context(), dir, new(repository.Digests))
		}
		if c.want != "" {
			checkContains(t, err, c.want)
		} else if err != nil {
			t.Errorf("%s: %v", c.key, err)
		}
	}
}

func TestAReplacedFileIsReadAgainThoughItsSizeAndTimeAreKept(t *testing.T) {
	dir := modelDir(t, "m", map[string]string{"file": "abc", "other": "abd"})
	d, _ := parse(withChecksum("MD5:file", abc))
	var digests repository.Digests
	info, _ := os.Stat("m/file")
	for _, err := range []error{
		d.VerifyChecksums(t.Context(), dir, &digests),
		os.Chtimes("m/other", info.ModTime(), info.ModTime()),
		os.Rename("m/other", "m/file"),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	checkContains(t, d.VerifyChecksums(t.Context(), dir, &digests), "Mismatched")
}

func FuzzChecksumKey(f *testing.F) {
	for _, key := range []string{"MD5:1/model.onnx", "md5:a/../../b", "MD5:/", ":"} {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, key string) {
		d, err := parse(withChecksum(key, abc))
		if err != nil {
			return
		}
		all, err := d.checksums()
		if err != nil && infer.CodeOf(err) != infer.InvalidArgument {
			t.Errorf("got %v", err)
		}
		for _, c := range all {
			if path := filepath.Join("/m", c.file); path != "/m" && !strings.HasPrefix(path, "/m/") {
				t.Errorf("%q leads to %s", key, path)
			}
		}
	})
}
