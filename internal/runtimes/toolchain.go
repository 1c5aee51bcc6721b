package runtimes

import (
	"archive/zip"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"neso/internal/infer"
	"neso/internal/lazy"
)

// A tool is a program that a build needs. The machine's own is used if it is recent
// enough; otherwise a pinned one is fetched, for that build only.
type tool struct {
	name    string // the program's, and the Python package's
	oldest  []int
	version string
	program string           // its path inside the wheel
	wheels  map[string]Wheel // by GOOS/GOARCH
}

var (
	cmake = tool{
		name: "cmake", oldest: []int{3, 21}, version: "3.31.6", program: "cmake/data/bin/cmake",
		wheels: map[string]Wheel{
			"linux/amd64": toolWheel("x86_64", "1c8b05df0602365da91ee6a3336fe57525b137706c4ab5675498f662ae1dbcec", 27800904),
			"linux/arm64": toolWheel("aarch64", "42d9883b8958da285d53d5f69d40d9650c2d1bcf922d82b3ebdceb2b3a7d4521", 27155601),
		},
	}
	ninja = tool{
		name: "ninja", oldest: []int{1, 10}, version: "1.13.0", program: "ninja-1.13.0.data/scripts/ninja",
		wheels: map[string]Wheel{
			"linux/amd64": toolWheel("x86_64", "fb46acf6b93b8dd0322adc3a4945452a4e774b75b91293bafcc7b7f8e6517dfa", 180716),
			"linux/arm64": toolWheel("aarch64", "3d00c692fb717fd511abeb44b8c5d00340c36938c12d6538ba989fe764e79630", 177467),
		},
	}
)

func toolWheel(machine, sha256 string, size int64) Wheel {
	return Wheel{Python: "3.11", ABI: "none", Platform: "manylinux2014_" + machine, SHA256: sha256, Size: size}
}

// A compiler is sought as CMake seeks it: in a variable, or else by its usual names.
type compiler struct {
	language, variable string
	usual              []string
}

var (
	cCompiler   = compiler{"C", "CC", []string{"cc", "gcc", "clang"}}
	cxxCompiler = compiler{"C++", "CXX", []string{"c++", "g++", "clang++"}}
)

// checkCompilers lets their absence show before a download.
func (s slot) checkCompilers() error {
	for _, c := range []compiler{cCompiler, cxxCompiler} {
		if _, err := s.findCompiler(c); err != nil {
			return err
		}
	}
	return nil
}

// findCompiler returns the program's absolute path, and any arguments that its variable has.
func (s slot) findCompiler(c compiler) (command []string, err error) {
	named := os.Getenv(c.variable)
	switch words := strings.Fields(named); {
	case len(words) == 0:
		i := slices.IndexFunc(c.usual, onPath)
		if i < 0 {
			return nil, fmt.Errorf("it is compiled here, and there is no %s compiler on the PATH; install one ('apt install g++', 'dnf install gcc-c++'), %s",
				c.language, orNameLibrary(s.Name))
		}
		command = []string{c.usual[i]}
	case onPath(named):
		command = []string{named}
	case onPath(words[0]):
		command = words
	default:
		return nil, fmt.Errorf("%s is %s, which is not a program; name a %s compiler there, or unset it", c.variable, infer.Quote(named), c.language)
	}
	if command[0], err = exec.LookPath(command[0]); err == nil {
		command[0], err = filepath.Abs(command[0])
	}
	return command, err
}

func onPath(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

// find returns the path of a tool, which it fetches into staging if need be.
func (s slot) find(ctx context.Context, t tool, staging string, p progress) (string, error) {
	if own, err := exec.LookPath(t.name); err == nil {
		if said, err := exec.CommandContext(ctx, own, "--version").Output(); err == nil && t.recentEnough(string(said)) {
			return filepath.Abs(own)
		}
	}
	lacks := fmt.Sprintf("there is no %s %d.%d or later on the PATH", t.name, t.oldest[0], t.oldest[1])
	w, ok := t.wheels[hostPlatform]
	if !ok {
		return "", fmt.Errorf("%s; install it, %s", lacks, orNameLibrary(s.Name))
	}
	p.say("Fetching %s %s (%.1f MB) for the build, as %s", t.name, t.version, float64(w.Size)/1e6, lacks)
	archive, err := s.download(ctx, staging, w.pin(t.name, t.version), p)
	if err != nil {
		return "", fmt.Errorf("%s, and %w", lacks, err)
	}
	contents, err := zip.OpenReader(archive)
	if err != nil {
		return "", err
	}
	defer contents.Close()
	dir := filepath.Join(staging, t.name)
	if err := os.CopyFS(dir, contents); err != nil {
		return "", unwritable(err)
	}
	return filepath.Join(dir, t.program), nil
}

var versionPattern = lazy.Regexp(`(\d+)\.(\d+)`)

func (t tool) recentEnough(said string) bool {
	found := versionPattern().FindStringSubmatch(said)
	if found == nil {
		return false
	}
	major, _ := strconv.Atoi(found[1])
	minor, _ := strconv.Atoi(found[2])
	return cmp.Or(major-t.oldest[0], minor-t.oldest[1]) >= 0
}
