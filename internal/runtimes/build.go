package runtimes

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"neso/internal/cpu"
	"neso/internal/lazy"
)

// mostJobs bounds a build's memory, as one compiler can take a gigabyte.
const mostJobs = 8

// relocatable has the libraries find each other wherever their folder goes, by plain
// names that need no links.
var relocatable = []string{
	"-DBUILD_SHARED_LIBS=ON", "-DCMAKE_PLATFORM_NO_VERSIONED_SONAME=ON",
	// A build tree's search path ends in an empty entry, which means the working directory.
	"-DCMAKE_BUILD_WITH_INSTALL_RPATH=ON", "-DCMAKE_INSTALL_RPATH=$ORIGIN",
}

// build downloads and compiles the source in staging, and puts what we keep in dir.
func (s slot) build(ctx context.Context, staging, dir string, p progress) error {
	if err := s.checkCompilers(); err != nil {
		return err
	}
	cudaOptions, err := s.cudaOptions()
	if err != nil {
		return err
	}
	kind := "this processor"
	if s.portable {
		kind = "every processor"
	}
	p.say("Installing %s (%.0f MB) in %s; compiling it for %s takes minutes", s.Release, float64(s.Source.Size)/1e6, s.root, kind)
	cmakePath, err := s.find(ctx, cmake, staging, p)
	if err != nil {
		return err
	}
	ninjaPath, err := s.find(ctx, ninja, staging, p)
	if err != nil {
		return err
	}
	archive, err := s.download(ctx, staging, s.Source.pin(s.Version), p)
	if err != nil {
		return err
	}
	project, tree := filepath.Join(staging, "source"), filepath.Join(staging, "build")
	if err := untar(ctx, archive, s.Source.Dir, project); err != nil {
		return fmt.Errorf("unpacking %s: %w", filepath.Base(archive), err)
	}

	configure := buildCommand(ctx, staging, cmakePath, append(slices.Concat(s.cmakeOptions(), cudaOptions),
		"-S", project, "-B", tree, "-G", "Ninja", "-DCMAKE_MAKE_PROGRAM="+ninjaPath)...)
	if output, err := configure.CombinedOutput(); err != nil {
		return s.buildFailure(ctx, "cmake", err, output)
	}
	var log buildLog
	compile := buildCommand(ctx, staging, ninjaPath, "-C", tree, "-j", strconv.Itoa(jobs()), s.Source.Target)
	compile.Stdout, compile.Stderr = &log, &log
	stop := p.followBuild(log.percent.Load)
	err = compile.Run()
	stop(err == nil)
	if err != nil {
		return s.buildFailure(ctx, "the compiler", err, log.complaints)
	}
	return s.collect(os.DirFS(project), os.DirFS(filepath.Join(tree, "bin")), dir)
}

func (s slot) cmakeOptions() []string {
	processors := s.Source.Native
	if s.portable {
		processors = s.Source.Portable
	}
	return slices.Concat([]string{"-DCMAKE_BUILD_TYPE=Release", "--log-level=WARNING"}, relocatable, s.Source.Options, processors)
}

func jobs() int {
	if n, err := strconv.Atoi(os.Getenv("CMAKE_BUILD_PARALLEL_LEVEL")); err == nil && n > 0 {
		return n
	}
	return min(cpu.Limit(), mostJobs)
}

func buildCommand(ctx context.Context, staging, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = staging
	cmd.Env = append(cmd.Environ(),
		"TMPDIR="+staging,
		"NINJA_STATUS="+ninjaStatus,
		// The slot's name says which processors run the result, and the user's flags could make that false.
		"CFLAGS=", "CXXFLAGS=", "ASMFLAGS=", "CUDAFLAGS=", "CUDAARCHS=",
		// The older tag comes before LD_LIBRARY_PATH, where another ggml may be.
		"LDFLAGS=-Wl,--disable-new-dtags",
		// The source asks git for its commit, and the cache may be inside a repository.
		"GIT_CEILING_DIRECTORIES="+staging,
	)
	cancelAsGroup(cmd)
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

func (s slot) buildFailure(ctx context.Context, culprit string, err error, output []byte) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return fmt.Errorf("%s failed; name other compilers in CC and CXX, set CMAKE_BUILD_PARALLEL_LEVEL=1 if memory ran out, %s\n%w",
		culprit, orNameLibrary(s.Name), withOutput(err, string(output)))
}

// collect keeps the libraries, the extras and the headers.
func (s slot) collect(project, built fs.FS, dir string) error {
	libraries, _ := fs.Glob(built, "*.so")
	if !slices.Contains(libraries, s.Library) {
		return fmt.Errorf("the build made no %s; try other compilers in CC and CXX, %s", s.Library, orNameLibrary(s.Name))
	}
	var headers []string
	for _, folder := range s.Source.Headers {
		found, _ := fs.Glob(project, folder+"/*.h")
		headers = append(headers, found...)
	}
	for _, part := range []struct {
		from  fs.FS
		names []string
		to    string
	}{{built, libraries, dir}, {project, s.Extras, dir}, {project, headers, filepath.Join(dir, "include")}} {
		for _, name := range part.names {
			if err := keep(part.from, name, part.to); err != nil {
				return err
			}
		}
	}
	return writeManifest(dir, libraries)
}

const ninjaStatus = "[%f/%t] "

var statusLine = lazy.Regexp(`^\[(\d+)/([1-9]\d*)\] `)

// A buildLog sorts ninja's output into how far it is, and the rest.
type buildLog struct {
	percent    atomic.Int64
	complaints []byte
	unfinished []byte
}

func (l *buildLog) Write(output []byte) (int, error) {
	l.unfinished = append(l.unfinished, output...)
	for {
		end := bytes.IndexByte(l.unfinished, '\n') + 1
		if end == 0 {
			return len(output), nil
		}
		if status := statusLine().FindSubmatch(l.unfinished[:end]); status != nil {
			done, _ := strconv.ParseInt(string(status[1]), 10, 64)
			total, _ := strconv.ParseInt(string(status[2]), 10, 64)
			l.percent.Store(100 * done / total)
		} else {
			l.complaints = append(l.complaints, l.unfinished[:end]...)
		}
		l.unfinished = l.unfinished[end:]
	}
}
