package server

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"neso/internal/infer"
	"neso/internal/lifecycle"
)

// report shows how loading went, and fails if that should stop the server.
func (s *server) report(statuses []lifecycle.Status) error {
	switch {
	case len(statuses) == 0 && s.Platforms.MultiModel:
		s.Log.Info("no model is loaded until SageMaker asks for one", "root", s.Platforms.ModelRoot)
	case len(statuses) == 0 && s.Engine.Models.Mode == lifecycle.Explicit:
		s.Log.Info("no model is loaded; load one with 'neso model load NAME', or name it with --load-model")
	case len(statuses) == 0:
		s.Log.Warn("no models found; a repository holds MODEL/VERSION/FILE, such as ranker/1/model.onnx",
			"repositories", strings.Join(s.Engine.Models.Repositories, ", "))
	case s.Table != nil:
		_, _ = io.WriteString(s.Table, table(statuses))
	default:
		for _, status := range statuses {
			s.Log.Info("model", "model", status.Name, "version", versionText(status, ""), "state", string(status.State), "reason", status.Reason)
		}
	}
	if !s.ExitOnError {
		return nil
	}
	return loadFailures(statuses)
}

func loadFailures(statuses []lifecycle.Status) error {
	var text strings.Builder
	for _, status := range statuses {
		if status.Failed {
			fmt.Fprintf(&text, "model %s failed to load: %s\n", infer.Quote(status.Name), strings.Join(reasonLines(status), "\n    "))
		}
	}
	if text.Len() == 0 {
		return nil
	}
	return errors.New(text.String() + "To serve the other models anyway, use --exit-on-error=false.")
}

// table keeps a reason's lines, indented to its column, because a config error
// shows the line at fault.
func table(statuses []lifecycle.Status) string {
	type row struct {
		cells  [3]string
		reason []string
	}
	rows := []row{{[3]string{"MODEL", "VERSION", "STATE"}, []string{"REASON"}}}
	for _, status := range statuses {
		cells := [3]string{infer.Printable(status.Name), versionText(status, "-"), string(status.State)}
		rows = append(rows, row{cells, reasonLines(status)})
	}
	var widths [3]int
	for _, r := range rows {
		for i, cell := range r.cells {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}

	var out strings.Builder
	for _, r := range rows {
		for _, reason := range r.reason {
			line := fmt.Sprintf("  %-*s  %-*s  %-*s  %s", widths[0], r.cells[0], widths[1], r.cells[1], widths[2], r.cells[2], reason)
			out.WriteString(strings.TrimRight(line, " ") + "\n")
			r.cells = [3]string{}
		}
	}
	return "\n" + out.String() + "\n"
}

func versionText(status lifecycle.Status, none string) string {
	if status.Version == infer.Latest {
		return none
	}
	return strconv.FormatInt(status.Version, 10)
}

// reasonLines has at least one line, which may be empty.
func reasonLines(status lifecycle.Status) []string {
	lines := strings.Split(strings.TrimRight(status.Reason, "\r\n"), "\n")
	for i, line := range lines {
		lines[i] = infer.Printable(strings.TrimSuffix(line, "\r"))
	}
	return lines
}
