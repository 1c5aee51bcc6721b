package snapshot

import (
	"errors"
	"fmt"
	"math/big"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// A manifest is either damaged, or names files within its entry and sizes that can be added up.
func FuzzManifest(f *testing.F) {
	f.Add(fmt.Sprintf(`{"format": %d, "digest": "d", "model": "m", "version": 1, "key": "k", "built": "2030-01-01T00:00:00Z",
		"facts": {"a": "b"}, "files": [{"name": "a/weights", "size": 10, "crc32c": 7}, {"name": "graph", "size": 0}]}`, format))
	f.Add(fmt.Sprintf(`{"format": %d, "digest": "d", "files": [{"name": "../x"}]}`, format))
	f.Add(fmt.Sprintf(`{"format": %d, "digest": "d", "files": [{"name": "x", "size": 9223372036854775807}, {"name": "y", "size": 1}]}`, format))
	f.Add(fmt.Sprintf(`{"format": %d, "digest": "d", "files": [{"name": "x", "size": -1}]}`, format))
	entry := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		if err := os.WriteFile(filepath.Join(entry, manifestFile), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		m, err := readManifest(entry, "d")
		if err != nil {
			if !errors.Is(err, ErrDamaged) {
				t.Fatal(err)
			}
			return
		}
		for _, file := range m.Files {
			if !strings.HasPrefix(filepath.Join("/entry", file.Name)+"/", "/entry/") || file.Size < 0 || file.Size > totalSize(m.Files) {
				t.Errorf("it has %+v, and %d bytes in all", file, totalSize(m.Files))
			}
		}
	})
}

// A size is positive, and has not overflowed.
func FuzzParseSize(f *testing.F) {
	for _, seed := range []string{"1", "64MiB", "1 GB", "8388607TiB", "9223372036854775807b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		size, err := ParseSize(text)
		if err != nil {
			return
		}
		unit := strings.TrimLeft(text, "0123456789")
		one, _ := ParseSize("1" + unit)
		want, _ := new(big.Int).SetString(text[:len(text)-len(unit)], 10)
		if size <= 0 || want.Mul(want, big.NewInt(one)).Cmp(big.NewInt(size)) != 0 {
			t.Errorf("got %d, want %v", size, want)
		}
	})
}
