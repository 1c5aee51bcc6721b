// Package shmtest gives tests a client's side of system shared memory.
package shmtest

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

// An Object is a file in /dev/shm that lasts for a test.
type Object struct {
	*os.File
	// Key is its name for shm_open.
	Key string
	tb  testing.TB
}

// New returns an object that holds content.
func New(tb testing.TB, content string) Object {
	tb.Helper()
	file, err := os.CreateTemp("/dev/shm", "neso_test_")
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _, _ = file.Close(), os.Remove(file.Name()) })
	if _, err := file.WriteString(content); err != nil {
		tb.Fatal(err)
	}
	return Object{file, "/" + filepath.Base(file.Name()), tb}
}

// Want checks the start of the object, even if it is unlinked.
func (o Object) Want(content string) {
	o.tb.Helper()
	got := make([]byte, len(content))
	if _, err := o.ReadAt(got, 0); err != nil || string(got) != content {
		o.tb.Errorf("the object has %.80q, want %.80q; error %v", got, content, err)
	}
}

// Mapped reports whether this process maps the object.
func (o Object) Mapped() bool {
	o.tb.Helper()
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		o.tb.Fatal(err)
	}
	return bytes.Contains(maps, []byte(o.Name()))
}
