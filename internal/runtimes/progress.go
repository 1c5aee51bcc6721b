package runtimes

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// How often progress is shown, as a bar and as lines.
const (
	barInterval       = 100 * time.Millisecond
	lineInterval      = 3 * time.Second
	buildLineInterval = 15 * time.Second
)

type progress struct {
	out      io.Writer
	terminal bool
}

func newProgress(out io.Writer) progress {
	if out == nil {
		return progress{out: io.Discard}
	}
	file, ok := out.(*os.File)
	return progress{out: out, terminal: ok && term.IsTerminal(int(file.Fd()))}
}

func (p progress) say(format string, args ...any) {
	_, _ = fmt.Fprintf(p.out, format+"\n", args...)
}

// follow shows a download's progress until stop is called.
func (p progress) follow(total int64, arrived func() int64) (stop func(complete bool)) {
	line := func(n int64) {
		if n < total { // pip goes on to unpack a source distribution
			p.say("Downloaded %.1f of %.1f MB", float64(n)/1e6, float64(total)/1e6)
		}
	}
	return p.watch(total, arrived, lineInterval, line,
		progressbar.OptionSetDescription("Downloading"), progressbar.OptionShowBytes(true), progressbar.OptionShowCount())
}

// followBuild shows a build's progress until stop is called.
func (p progress) followBuild(percent func() int64) (stop func(complete bool)) {
	line := func(n int64) { p.say("Compiled %d%%", n) }
	return p.watch(100, percent, buildLineInterval, line,
		progressbar.OptionSetDescription("Compiling"), progressbar.OptionSetPredictTime(false))
}

func (p progress) watch(total int64, done func() int64, interval time.Duration, show func(int64), style ...progressbar.Option) (stop func(complete bool)) {
	if p.terminal {
		bar := progressbar.NewOptions64(total, append(style, progressbar.OptionSetWriter(p.out), progressbar.OptionSetRenderBlankState(true))...)
		interval, show = barInterval, func(n int64) { _ = bar.Set64(n) }
	}

	stopped := make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-stopped:
				return
			case <-ticker.C:
				show(min(done(), total))
			}
		}
	})
	return func(complete bool) {
		close(stopped)
		watcher.Wait()
		if !p.terminal {
			return
		}
		if complete {
			show(total)
		}
		p.say("")
	}
}
