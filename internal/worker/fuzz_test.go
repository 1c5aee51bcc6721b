package worker

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"syscall"
	"testing"
)

// A message's rarer fields pass from one process to the next unchanged.
func FuzzExtras(f *testing.F) {
	f.Add(`{"id": "é", "parameters": {"b": 1.0, "a": 18446744073709551615, "c": "\u0000", "d": true, "e": -1e400}}`)
	f.Add(`{"parameters": {"b": 1e21, "a": -0}, "sequence_id": 7, "sequence_start": true, "timeout": 1, "error": {"code": 3, "message": "no"}}`)
	f.Fuzz(func(t *testing.T, text string) {
		var first, second extras
		if json.Unmarshal([]byte(text), &first) != nil {
			return
		}
		sent, err := json.Marshal(&first)
		if err == nil {
			err = json.Unmarshal(sent, &second)
		}
		if resent, _ := json.Marshal(&second); err != nil || !bytes.Equal(resent, sent) {
			t.Fatalf("%s became %s: %v", sent, resent, err)
		}
		for i, p := range first.Parameters {
			if second.Parameters[i] != p {
				t.Errorf("%#v became %#v", p, second.Parameters[i])
			}
		}
	})
}

// Whatever a worker writes, its link reads to an error, and what was taken in can be ended.
func FuzzFrames(f *testing.F) {
	for kind := range lastFrameKind + 2 {
		f.Add(appendNumbers(appendNumbers(nil, kind, 1, 1), kind, 1, 1<<32, 1, 0, 0))
	}
	for _, kind := range []frameKind{frameCall, frameReturn} {
		f.Add(endFrame(append(beginFrame(nil, kind), `{"id":1,"method":"m","args":{}}`...), 0))
	}
	f.Fuzz(func(t *testing.T, written []byte) {
		ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
		if err != nil {
			t.Fatal(err)
		}
		theirs := os.NewFile(uintptr(ends[1]), "worker")
		defer theirs.Close()
		go func() { _, _ = io.Copy(io.Discard, theirs) }()
		if _, err := theirs.Write(written[:min(len(written), 4096)]); err != nil { // fits the socket's buffer
			t.Fatal(err)
		}
		if err := syscall.Shutdown(ends[1], syscall.SHUT_WR); err != nil {
			t.Fatal(err)
		}
		l := newLink(os.NewFile(uintptr(ends[0]), "server"), func(*delivery) {}, nil)
		err = l.read()
		if l.end(err); err == nil || l.life.Err() == nil {
			t.Errorf("the link outlived its socket: %v", err)
		}
	})
}
