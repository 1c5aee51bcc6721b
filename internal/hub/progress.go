package hub

import (
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"neso/internal/snapshot"
)

// How often a download is shown, as a bar and as lines.
const (
	barInterval  = 100 * time.Millisecond
	lineInterval = 5 * time.Second
)

// A progress shows a pull as a bar on a terminal, and as plain lines elsewhere.
type progress struct {
	out io.Writer

	mu  sync.Mutex // guards out and bar
	bar *progressbar.ProgressBar
}

func (p *progress) say(line string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bar != nil {
		_ = p.bar.Clear()
	}
	_, _ = fmt.Fprintln(p.out, line)
}

// follow shows how many of total bytes have arrived, until stop is called.
func (p *progress) follow(total int64, arrived *atomic.Int64) (stop func()) {
	interval := lineInterval
	show := func(n int64) {
		_, _ = fmt.Fprintf(p.out, "Downloaded %s of %s\n", snapshot.FormatSize(n), snapshot.FormatSize(total))
	}
	if file, ok := p.out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		p.bar = progressbar.NewOptions64(total,
			progressbar.OptionSetWriter(p.out),
			progressbar.OptionSetDescription("Downloading"),
			progressbar.OptionSetWidth(16),
			progressbar.OptionShowBytes(true),
			progressbar.OptionUseIECUnits(true),
			progressbar.OptionShowCount(),
			progressbar.OptionSetRenderBlankState(true))
		// A bar that has been full draws no more, and a file may yet start over.
		interval, show = barInterval, func(n int64) { _ = p.bar.Set64(min(n, total-1)) }
	}

	stopped := make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for ticks := time.Tick(interval); ; {
			select {
			case <-stopped:
				return
			case <-ticks:
				p.mu.Lock()
				show(max(arrived.Load(), 0))
				p.mu.Unlock()
			}
		}
	})
	return func() {
		close(stopped)
		watcher.Wait()
		if p.bar != nil {
			_ = p.bar.Clear()
			p.bar = nil
		}
	}
}
