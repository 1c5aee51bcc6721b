package llama

import (
	"errors"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"neso/internal/native/libc"
)

// A transcript is what the library logged during one call. Its C API tells no other way
// why a call failed or how much memory it took.
type transcript struct {
	errors, notes []string
	// cancelled is asked between the tensors of a model that is loading.
	cancelled func() bool
}

// transcripts has the calls in progress by thread, since the library has one logger for all.
var transcripts sync.Map

func (t *transcript) record(call func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread := unix.Gettid()
	transcripts.Store(thread, t)
	defer transcripts.Delete(thread)
	call()
}

func currentTranscript() *transcript {
	found, _ := transcripts.Load(unix.Gettid())
	t, _ := found.(*transcript)
	return t
}

var logCallback = sync.OnceValue(func() uintptr {
	return purego.NewCallback(func(level int32, text, _ uintptr) {
		if level == GGML_LOG_LEVEL_DEBUG {
			return
		}
		t := currentTranscript()
		if t == nil {
			return
		}
		switch line := strings.TrimSpace(libc.GoString(text)); level {
		case GGML_LOG_LEVEL_ERROR:
			t.errors = append(t.errors, line)
		default:
			t.notes = append(t.notes, line)
		}
	})
})

// progressCallback leaves out the C function's arguments, which it has no use for.
var progressCallback = sync.OnceValue(func() uintptr {
	return purego.NewCallback(func() uintptr {
		t := currentTranscript()
		return cBool(t == nil || t.cancelled == nil || !t.cancelled())
	})
})

// failure is the first errors logged, which are nearest to the cause. They may quote the file.
func (t *transcript) failure(otherwise string) error {
	var causes []string
	for _, line := range t.errors[:min(len(t.errors), 2)] {
		if source, rest, ok := strings.Cut(line, ": "); ok && !strings.Contains(source, " ") {
			line = rest
		}
		if line != "failed to load model" {
			quoted := strconv.Quote(line[:min(len(line), 400)])
			causes = append(causes, strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`))
		}
	}
	if len(causes) == 0 {
		return errors.New(otherwise)
	}
	return errors.New(strings.Join(causes, "; "))
}

// allocated sums the buffers of lines like "load_tensors: CPU_REPACK model buffer size = 1.50 MiB",
// but for those that are mapped files.
func (t *transcript) allocated() (onHost, onCards int64) {
	for _, line := range t.notes {
		if name, size, ok := strings.Cut(line, " buffer size = "); ok && !strings.Contains(name, "_Mapped") {
			number, _, _ := strings.Cut(strings.TrimSpace(size), " ")
			mebibytes, _ := strconv.ParseFloat(number, 64)
			// A card's is like CUDA0, and that of several is like Meta(CUDA0,CUDA1).
			if (strings.Contains(name, "CUDA") || strings.Contains(name, "Meta(")) && !strings.Contains(name, "CUDA_Host") {
				onCards += int64(mebibytes * (1 << 20))
			} else {
				onHost += int64(mebibytes * (1 << 20))
			}
		}
	}
	return onHost, onCards
}

// tensorTypes reads lines like "llama_model_loader: - type q4_K: 96 tensors".
func (t *transcript) tensorTypes() (names []string) {
	for _, line := range t.notes {
		if rest, ok := strings.CutPrefix(line, "llama_model_loader: - type "); ok {
			name, _, _ := strings.Cut(rest, ":")
			names = append(names, strings.TrimSpace(name))
		}
	}
	return names
}
