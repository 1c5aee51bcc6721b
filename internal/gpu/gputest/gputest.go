// Package gputest gives tests cards: simulated ones, or in `make test-gpu` the machine's.
// simulated/ says what the simulation does.
package gputest

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/ebitengine/purego"

	"neso/internal/gpu"
	"neso/internal/native/cuda"
	"neso/internal/tensor"
)

//go:embed simulated
var sources embed.FS

// Real reports whether the tests are to use the machine's cards.
func Real() bool { return os.Getenv("NESO_TEST_GPU") != "" }

// Cards returns the machine's cards if the tests are Real, and otherwise Simulate's.
func Cards(tb testing.TB) []*gpu.Device {
	tb.Helper()
	if !Real() {
		return Simulate(tb)
	}
	cards, err := gpu.Devices()
	if errors.Is(err, cuda.ErrNoDriver) || errors.Is(err, cuda.ErrNoDevice) {
		tb.Skip(err)
	} else if err != nil {
		tb.Fatal(err)
	}
	return cards
}

// Simulate returns two simulated cards of 1 GiB, of compute capability 9.0 and 8.0, which
// the processes that the test starts see too. A process loads one driver for good, so
// nothing in it may have looked for cards before.
func Simulate(tb testing.TB) []*gpu.Device {
	tb.Helper()
	if Real() {
		tb.Skip("the real driver is in use")
	}
	Include(tb)
	libraries, err := simulation()
	if err != nil {
		tb.Fatal(err)
	}
	tb.Setenv("LD_PRELOAD", libraries)
	cards, err := gpu.Devices()
	if err != nil || !strings.HasPrefix(cards[0].Name, "Simulated") {
		tb.Fatalf("an earlier test looked for cards without the simulated driver: %v", err)
	}
	return cards
}

// Include returns the folder of NVIDIA's headers.
func Include(tb testing.TB) string {
	tb.Helper()
	include := os.Getenv("CUDA_INCLUDE")
	if include == "" && testing.Short() {
		tb.Skip("needs the headers that `make test` fetches")
	} else if include == "" {
		tb.Fatal("CUDA_INCLUDE must name the folder of cuda.h and nvml.h; `make test` fetches them")
	}
	return include
}

// CheckClaims has the C++ compiler check each expression against one of NVIDIA's headers.
// widths(&f) has a decimal digit for the size of each of f's parameters.
func CheckClaims(tb testing.TB, header string, claims []string) {
	tb.Helper()
	var source bytes.Buffer
	fmt.Fprintf(&source, `#include <cstddef>
#include <type_traits>
#include <%s>
template <class R, class... A> constexpr long widths(R (*)(A...)) { long w = 0; ((w = w * 10 + sizeof(A)), ...); return w; }
`, header)
	for _, claim := range claims {
		fmt.Fprintf(&source, "static_assert(%s, %q);\n", claim, claim)
	}
	compiler := exec.CommandContext(tb.Context(), "c++", "-std=c++17", "-fsyntax-only", "-I", Include(tb), "-xc++", "-")
	compiler.Stdin = &source
	if output, err := compiler.CombinedOutput(); err != nil {
		tb.Errorf("%v\n%s", err, output)
	}
}

// simulation loads the libraries under the driver's names, and returns them for LD_PRELOAD.
// Their files are gone by then, and live on as descriptors of this process.
var simulation = sync.OnceValues(func() (string, error) {
	dir, err := os.MkdirTemp("", "simulated-gpus")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	err = errors.Join(os.CopyFS(dir, sources), os.Setenv("SIMULATED_GPUS", "9.0,8.0"), os.Unsetenv("CUDA_VISIBLE_DEVICES"))
	if err != nil {
		return "", err
	}
	var paths []string
	for source, name := range map[string]string{"cuda.c": "libcuda.so.1", "nvml.c": "libnvidia-ml.so.1"} {
		built := filepath.Join(dir, name)
		compiler := exec.Command("cc", "-shared", "-fPIC", "-Wl,-soname,"+name, "-I", os.Getenv("CUDA_INCLUDE"), "-o", built, filepath.Join(dir, "simulated", source))
		if output, err := compiler.CombinedOutput(); err != nil {
			return "", fmt.Errorf("%w\n%s", err, output)
		}
		file, err := os.Open(built)
		if err != nil {
			return "", err
		}
		if _, err := purego.Dlopen(built, purego.RTLD_NOW); err != nil {
			return "", err
		}
		kept, paths = append(kept, file), append(paths, fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file.Fd()))
	}
	return strings.Join(paths, ":"), nil
})

var kept []*os.File

// On returns a copy of t on a card, which the caller releases.
func On(tb testing.TB, card *gpu.Device, t tensor.Tensor) tensor.Tensor {
	tb.Helper()
	moved, err := gpu.CopyTo(card, &t)
	if err != nil {
		tb.Fatal(err)
	}
	return moved
}

// Bytes returns a copy of t's bytes, wherever they are.
func Bytes(tb testing.TB, t *tensor.Tensor) []byte {
	tb.Helper()
	if !t.OnDevice() {
		return bytes.Clone(t.Data)
	}
	data := make([]byte, len(t.Data))
	if err := gpu.Read(data, t); err != nil {
		tb.Error(err)
	}
	return data
}
