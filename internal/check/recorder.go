package check

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"neso/internal/backend/snapshotted"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/repository"
)

// maxWarnings bounds what a model's own code can have printed.
const maxWarnings = 200

// A recorder is a slog.Handler that keeps the warnings about one model and about none.
// Those about the models that it needs belong to their own checks.
type recorder struct {
	model repository.Model
	attrs []slog.Attr
	*records
}

type records struct {
	mu           sync.Mutex
	own, general []warning
}

type warning struct {
	text string
	// field is the path in the config that it is about, if the text does not say.
	field string
}

func newRecorder(model repository.Model) *recorder {
	return &recorder{model: model, records: new(records)}
}

func (*recorder) Enabled(_ context.Context, level slog.Level) bool { return level == slog.LevelWarn }

func (r *recorder) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &recorder{r.model, slices.Concat(r.attrs, attrs), r.records}
}

func (r *recorder) WithGroup(string) slog.Handler { return r }

func (r *recorder) Handle(_ context.Context, record slog.Record) error {
	w, kept := warning{text: record.Message}, &r.general
	var details []string
	for _, attr := range slices.AppendSeq(slices.Clone(r.attrs), record.Attrs) {
		value := attr.Value.Resolve()
		if err, ok := value.Any().(error); ok && errors.Is(err, snapshotted.ErrOff) {
			return nil // that is the check's doing
		}
		switch text := value.String(); attr.Key {
		case "model":
			if kept = &r.own; text != r.model.Name {
				return nil
			}
		case "namespace":
			if text != r.model.Repository {
				return nil
			}
		case "version", "instance", "pid":
		case "parameter":
			w.field, details = "parameters["+text+"]", append(details, infer.Quote(text))
		case "accelerator":
			w.field, details = "optimization.execution_accelerators", append(details, infer.Quote(text))
		case "setting":
			w.field, details = text, append(details, text)
		default:
			details = append(details, attr.Key+": "+text)
		}
	}
	if len(details) > 0 {
		w.text += " (" + strings.Join(details, ", ") + ")"
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(*kept) < maxWarnings && !slices.Contains(*kept, w) {
		*kept = append(*kept, w)
	}
	return nil
}

// warnings returns those so far. draft may be nil.
func (r *recorder) warnings(draft *config.Draft) (own, general []Finding) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, w := range r.own {
		if w.field != "" && draft != nil {
			w.text = draft.Locate(w.field) + ": " + w.text
		}
		own = append(own, Finding{Kind: Warning, Message: w.text})
	}
	for _, w := range r.general {
		general = append(general, Finding{Kind: Warning, Message: w.text})
	}
	return own, general
}
