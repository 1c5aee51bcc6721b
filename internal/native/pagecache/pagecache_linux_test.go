package pagecache

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestLoadBringsAColdFileIn(t *testing.T) {
	const size = blockSize + 5000
	file, err := os.Create(filepath.Join(t.TempDir(), "weights"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	_, err = file.Write(make([]byte, size))
	if err := errors.Join(err, file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)); err != nil {
		t.Fatal(err)
	}

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := Load(ended, file.Name(), size); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled load gave %v", err)
	}
	if err := Load(t.Context(), file.Name(), size); err != nil {
		t.Fatal(err)
	}
	if left, err := Mapped(file.Name()); left != 0 || err != nil {
		t.Errorf("%d bytes stay mapped: %v", left, err)
	}

	view, err := unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Munmap(view) }()
	for offset := 0; offset < size; offset += os.Getpagesize() {
		if !cached(view[offset:][:1]) {
			t.Fatalf("the page at %d is not cached", offset)
		}
	}
	if got, err := Mapped(file.Name()); got < size || got >= size+int64(os.Getpagesize()) || err != nil {
		t.Errorf("got %d mapped bytes, %v; want %d", got, err, size)
	}
	if err := Load(t.Context(), file.Name(), 3*blockSize); err == nil {
		t.Error("a file was loaded beyond its end")
	}
}

func TestReadOnceSparesTheNeighbouringBytes(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "scratch"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	const content = "abcdefghi"
	if _, err := file.WriteString(content); err != nil {
		t.Fatal(err)
	}
	for _, offset := range []int64{3, 0, 6} {
		got := make([]byte, 3)
		if _, err := (ReadOnce{file}).ReadAt(got, offset); err != nil || string(got) != content[offset:][:3] {
			t.Errorf("at %d: got %q, %v", offset, got, err)
		}
	}
}
