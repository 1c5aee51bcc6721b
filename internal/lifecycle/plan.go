package lifecycle

import (
	"crypto/sha256"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/repository"
)

// The terms of a load are what its caller adds to the model's folder. They stay in force,
// through polls and wakes, until others replace them.
type terms struct {
	config string // JSON that stands for config.pbtxt
	// scratch is set if the folder is our own, written from a load call's files.
	scratch  bool
	rollback *rollback
	// implied is set for a model that was loaded only because an ensemble has it.
	implied bool
}

// A plan is what a model should have loaded.
type plan struct {
	folder  folder
	terms   terms
	draft   *config.Draft
	backend backend.Backend
	onDisk  []int64 // ascending
	wanted  []int64 // ascending
	skipped []repository.Skipped
	pinned  bool
	// Digests of the configuration: of what its backend opens, and of all but its version policy.
	opening, whole [sha256.Size]byte
}

// readPlan reads a model's folder, but none of its weights.
func readPlan(opts *Options, f folder, asked terms) (*plan, error) {
	if f.conflict != nil {
		return nil, f.conflict
	}
	p := &plan{folder: f, terms: asked}
	err := p.readDraft(opts, f.Dir)
	if err != nil {
		return nil, err
	}
	if f.renamed {
		p.draft.Config().Name = ""
	}
	// Before Resolve, which would find no backend and not say that the layout is why.
	if p.onDisk, p.skipped, err = repository.Versions(f.Dir); err != nil {
		return nil, err
	}
	if err := p.draft.Resolve(f.Name, opts.Config); err != nil {
		return nil, err
	}

	cfg := p.draft.Config()
	if p.backend = opts.backendFor(cfg, f.Dir); p.backend == nil {
		if opts.NoBackend != nil {
			return nil, opts.NoBackend(cfg, f.Dir)
		}
		return nil, infer.Errorf(infer.Unsupported, "this server has no backend %s, only %s; convert the model, or take it out of the repository",
			infer.Quote(cfg.GetBackend()), strings.Join(slices.Sorted(maps.Keys(opts.Backends)), ", "))
	}
	if err := p.chooseVersions(); err != nil {
		return nil, err
	}
	p.pinned = p.isPinned(opts)
	p.opening, p.whole = digests(cfg)
	return p, nil
}

// readDraft reads the configuration in dir, unless the terms have one.
func (p *plan) readDraft(opts *Options, dir string) (err error) {
	if p.terms.config != "" {
		p.draft, err = config.FromJSON(dir, p.terms.config)
	} else {
		p.draft, err = config.Load(dir, opts.ConfigName)
	}
	return err
}

// chooseVersions picks wanted from onDisk, and drops a rollback that a new version has ended.
func (p *plan) chooseVersions() (err error) {
	if !p.terms.rollback.holds(p.folder, p.onDisk) {
		p.terms.rollback = nil
	}
	p.wanted, err = wantedVersions(p.draft.Config().GetVersionPolicy(), p.onDisk, p.terms.rollback)
	return err
}

func (p *plan) isPinned(opts *Options) bool {
	return slices.Contains(opts.Pinned, p.folder.Name) || config.OwnSettings(p.draft.Config()).Pin
}

func (o *Options) backendFor(cfg *pb.ModelConfig, modelDir string) backend.Backend {
	if cfg.GetEnsembleScheduling() != nil {
		return ensembleBackend{}
	}
	if o.OtherBackend != nil {
		if other := o.OtherBackend(cfg, modelDir); other != nil {
			return other
		}
	}
	return o.Backends[cfg.GetBackend()]
}

func (p *plan) versionDir(version int64) string {
	return repository.VersionDir(p.folder.Dir, version)
}

func (p *plan) spec(version int64, log *slog.Logger) backend.Spec {
	return backend.Spec{
		Name: p.folder.Name, Version: version, Namespace: p.folder.id.namespace,
		Dir: p.folder.Dir, VersionDir: p.versionDir(version),
		Config: p.draft.Config(), Log: log.With("version", version),
	}
}
