package cli

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"neso/internal/lifecycle"
	"neso/internal/repository"
)

const defaultParked = 8

func (s *settings) controlFlags() []flag {
	models := &s.Engine.Models
	modes := []string{string(lifecycle.None), string(lifecycle.Poll), string(lifecycle.Explicit), string(lifecycle.OnDemand)}
	return []flag{
		{name: "model-control-mode", arg: "MODE", initial: "none", set: oneOf(&models.Mode, modes...), help: "none, poll, explicit or on-demand", completions: modes},
		{name: "load-model", arg: "NAME", repeatable: true, set: modelNames(&models.StartWith), help: "load it at start; * is all"},
		{name: "repository-poll-secs", arg: "N", set: duration(&models.PollInterval, time.Second), help: "scan this often, besides on file events (default 15)"},
		{name: "model-namespacing", set: boolean(&models.Namespacing), help: "let repositories have models of one name"},
		{name: "model-memory-budget", own: true, arg: "SIZE", set: size(&models.MemoryBudget), help: "on demand, the memory of all models"},
		{name: "model-idle-timeout", own: true, arg: "TIME", set: timeSpan(&models.IdleTimeout), help: "on demand, sleep after this long unused"},
		{name: "max-parked-models", own: true, arg: "N", initial: strconv.Itoa(defaultParked), set: integer(&models.MaxParked, 0, math.MaxInt32), help: "on demand, sleeping LLMs that keep a worker"},
		{name: "pin-model", own: true, arg: "NAME", repeatable: true, set: modelNames(&models.Pinned), help: "on demand, never evict it"},
		{name: "allow-model-upload", own: true, set: boolean(&s.AllowUploads), help: "take uploads, which can run code, beyond loopback"},
	}
}

func modelNames(to *[]string) setter {
	return func(value string) error {
		*to = append(*to, value)
		return repository.CheckName(value)
	}
}

func timeSpan(to *time.Duration) setter {
	return func(value string) (err error) {
		if *to, err = time.ParseDuration(value); err != nil || *to < 0 {
			return errors.New("expected a time with its unit, such as 30s or 10m")
		}
		return nil
	}
}

// checkControl refuses a flag that its mode would leave without the effect that a
// deployment relies on.
func (s *settings) checkControl() ([]warning, error) {
	models := &s.Engine.Models
	onDemand := models.Mode == lifecycle.OnDemand
	needs := func(flag, mode string) error {
		return fmt.Errorf("%s needs --model-control-mode=%s, and the mode is %s", flag, mode, models.Mode)
	}
	switch {
	case len(models.StartWith) > 0 && !onDemand && models.Mode != lifecycle.Explicit:
		return nil, needs("--load-model", "explicit or on-demand")
	case len(models.StartWith) > 1 && slices.Contains(models.StartWith, lifecycle.AllModels):
		return nil, errors.New("--load-model=* loads every model, so give no other")
	case slices.Contains(models.Pinned, lifecycle.AllModels):
		return nil, errors.New("--pin-model takes a name; to keep every model loaded, use --model-control-mode=explicit --load-model=*")
	case models.MemoryBudget > 0 && !onDemand:
		return nil, needs("--model-memory-budget", "on-demand")
	case models.IdleTimeout > 0 && !onDemand:
		return nil, needs("--model-idle-timeout", "on-demand")
	case models.MaxParked != defaultParked && !onDemand:
		return nil, needs("--max-parked-models", "on-demand")
	case len(models.Pinned) > 0 && !onDemand:
		return nil, needs("--pin-model", "on-demand")
	case models.PollInterval > 0 && models.Mode != lifecycle.Poll && (!onDemand || !s.HasStores()):
		return []warning{{source: "--repository-poll-secs", reason: "--model-control-mode is not poll"}}, nil
	default:
		return nil, nil
	}
}
