package trial

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"sync"
)

// longestLine bounds what is kept of a line, since a native library may write anything.
const longestLine = 64 << 10

// A serverLog follows a server's log in JSON, and keeps what the trial needs of it.
type serverLog struct {
	serving chan struct{}

	mu        sync.Mutex
	line      []byte
	isServing bool
	addresses map[string]string // by protocol
	// unpacked has the models that are in the slower first stage of their load.
	unpacked map[string]bool
	fatal    string
	// stray is the first line since the last record that is no record, as a crash's first is.
	stray string
}

func newServerLog() *serverLog {
	return &serverLog{serving: make(chan struct{}), addresses: map[string]string{}, unpacked: map[string]bool{}}
}

func (l *serverLog) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for piece := range bytes.Lines(data) {
		l.line = append(l.line, piece[:min(len(piece), longestLine-len(l.line))]...)
		if bytes.HasSuffix(piece, []byte("\n")) {
			l.read(l.line)
			l.line = l.line[:0]
		}
	}
	return len(data), nil
}

func (l *serverLog) read(line []byte) {
	var record struct{ Msg, Model, Protocol, Address, Error string }
	if json.Unmarshal(line, &record); record.Msg == "" { //nolint:errcheck // other fields may have other types
		if l.stray == "" {
			l.stray = strings.TrimSpace(string(line[:min(len(line), 500)]))
		}
		return
	}
	l.stray = ""
	switch {
	case record.Msg == "listening":
		l.addresses[record.Protocol] = record.Address
	case record.Msg == "serving" && !l.isServing:
		l.isServing = true
		close(l.serving)
	case record.Msg == "exiting":
		l.fatal = record.Error
	case record.Msg == "began on unpacked weights":
		l.unpacked[record.Model] = true
	case record.Msg == "switched to packed weights", strings.HasPrefix(record.Msg, "the packed weights did not open"):
		delete(l.unpacked, record.Model)
	}
}

func (l *serverLog) address(protocol string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.addresses[protocol]
}

func (l *serverLog) settled(models []string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !slices.ContainsFunc(models, func(model string) bool { return l.unpacked[model] })
}

func (l *serverLog) lastWords() (fatal, stray string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.fatal, l.stray
}
