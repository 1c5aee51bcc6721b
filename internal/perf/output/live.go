package output

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/term"

	"neso/internal/perf"
	"neso/internal/report"
)

// A Live is a line of a terminal that is drawn over and over. It draws nothing on anything else.
type Live struct {
	// Terminal is usually the standard error.
	Terminal *os.File
	drawn    bool
}

const eraseLine = "\r\x1b[K"

// Show replaces the line.
func (l *Live) Show(p perf.Progress) {
	width, _, err := term.GetSize(int(l.Terminal.Fd()))
	if err != nil || os.Getenv("TERM") == "dumb" {
		return
	}
	line := progressLine(p)
	// A line that wraps cannot be erased. A terminal that does not know its width says 0.
	if width > 0 {
		line = line[:min(len(line), width-1)]
	}
	l.drawn = true
	fmt.Fprint(l.Terminal, eraseLine+line)
}

// Clear makes way for other output.
func (l *Live) Clear() {
	if l.drawn {
		l.drawn = false
		fmt.Fprint(l.Terminal, eraseLine)
	}
}

func progressLine(p perf.Progress) string {
	phase := "warming up"
	if p.Window > 0 {
		phase = fmt.Sprintf("window %d", p.Window)
	}
	line := fmt.Sprintf("%s, %s, %s", p.Load, phase, p.Elapsed.Truncate(time.Second))
	if p.Requests > 0 {
		line += fmt.Sprintf(": %s infer/s, mean %s ms", report.Number(p.Throughput), report.Number(p.MeanLatency.Seconds()*1000))
	}
	if p.Errors > 0 {
		line += fmt.Sprintf(", %d failed", p.Errors)
	}
	return line
}
