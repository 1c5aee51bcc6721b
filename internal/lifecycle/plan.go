package lifecycle

import (
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/repository"
)

// A plan is what a model's folder asks to have loaded.
type plan struct {
	source  repository.Model
	draft   *config.Draft
	backend backend.Backend
	wanted  []int64 // ascending
}

// readPlan reads a model's folder, but none of its weights.
func (m *Manager) readPlan(source repository.Model) (*plan, error) {
	draft, err := config.Load(source.Dir, m.opts.ConfigName)
	if err != nil {
		return nil, err
	}
	onDisk, skipped, err := repository.Versions(source.Dir)
	if err != nil {
		return nil, err
	}
	m.logSkipped(skipped)
	if err := draft.Resolve(source.Name, m.opts.Config); err != nil {
		return nil, err
	}

	name := draft.Config().GetBackend()
	p := &plan{source: source, draft: draft, backend: m.opts.Backends[name]}
	if p.backend == nil {
		return nil, infer.Errorf(infer.Unsupported, "this server has no backend %s, only %s; convert the model, or take it out of the repository",
			infer.Quote(name), strings.Join(slices.Sorted(maps.Keys(m.opts.Backends)), ", "))
	}
	p.wanted, err = config.WantedVersions(draft.Config().GetVersionPolicy(), onDisk)
	return p, err
}

func (p *plan) spec(version int64, log *slog.Logger) backend.Spec {
	return backend.Spec{
		Name: p.source.Name, Version: version,
		Dir: p.source.Dir, VersionDir: filepath.Join(p.source.Dir, strconv.FormatInt(version, 10)),
		Config: p.draft.Config(), Log: log,
	}
}

func (m *Manager) logSkipped(skipped []repository.Skipped) {
	for _, entry := range skipped {
		m.opts.Log.Info("skipped", "path", entry.Path, "reason", entry.Reason)
	}
}
