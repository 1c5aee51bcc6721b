package lifecycle

import (
	"crypto/sha256"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/repository"
)

// A request is what a caller adds to a model's folder. It stays in force, through
// polls and wakes, until another replaces it.
type request struct {
	config string // JSON that stands for config.pbtxt
	// scratch is set if the folder is our own, written from a load call's files.
	scratch  bool
	rollback *rollback
	// implied is set for a model that was loaded only because an ensemble has it.
	implied bool
}

// A rollback hides the versions above one, until a new one arrives.
type rollback struct {
	to int64
	// known has the versions on disk at the time, with the editions of those that are hidden.
	known map[int64]repository.Stamp
}

// A plan is what a model should have loaded.
type plan struct {
	folder  folder
	request request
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
func readPlan(opts *Options, f folder, asked request) (*plan, error) {
	if f.conflict != nil {
		return nil, f.conflict
	}
	p := &plan{folder: f, request: asked}
	var err error
	if asked.config != "" {
		p.draft, err = config.FromJSON(f.Dir, asked.config)
	} else {
		p.draft, err = config.Load(f.Dir, opts.ConfigName)
	}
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
	if !asked.rollback.holds(f, p.onDisk) {
		p.request.rollback = nil
	}
	if p.wanted, err = wantedVersions(cfg.GetVersionPolicy(), p.onDisk, p.request.rollback); err != nil {
		return nil, err
	}
	p.pinned = slices.Contains(opts.Pinned, f.Name) || config.OwnSettings(cfg).Pin
	p.opening, p.whole = digests(cfg)
	return p, nil
}

func (o *Options) backendFor(cfg *pb.ModelConfig, modelDir string) backend.Backend {
	if cfg.GetEnsembleScheduling() != nil {
		return noBackend{}
	}
	if o.OtherBackend != nil {
		if other := o.OtherBackend(cfg, modelDir); other != nil {
			return other
		}
	}
	return o.Backends[cfg.GetBackend()]
}

func newRollback(to int64, f folder, onDisk []int64) *rollback {
	r := &rollback{to: to, known: map[int64]repository.Stamp{}}
	for _, version := range onDisk {
		r.known[version] = r.edition(f, version)
	}
	return r
}

func (r *rollback) edition(f folder, version int64) (edition repository.Stamp) {
	if version > r.to {
		edition = f.edition(version)
	}
	return edition
}

// holds reports whether no version is new. One that was replaced under its old number is.
func (r *rollback) holds(f folder, onDisk []int64) bool {
	return r != nil && slices.Contains(onDisk, r.to) && !slices.ContainsFunc(onDisk, func(version int64) bool {
		edition, known := r.known[version]
		return !known || edition != r.edition(f, version)
	})
}

// wantedVersions applies a policy as if no version above a rollback's existed.
// That one is wanted whatever the policy says.
func wantedVersions(policy *pb.ModelVersionPolicy, onDisk []int64, held *rollback) ([]int64, error) {
	if held == nil {
		return config.WantedVersions(policy, onDisk)
	}
	wanted, _ := config.WantedVersions(policy, onDisk[:slices.Index(onDisk, held.to)+1]) // it may select none
	return slices.Compact(append(wanted, held.to)), nil
}

func digests(cfg *pb.ModelConfig) (opening, whole [sha256.Size]byte) {
	cfg = proto.CloneOf(cfg)
	digest := func() [sha256.Size]byte {
		encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(cfg) // the parser admits only what encodes
		return sha256.Sum256(encoded)
	}
	cfg.VersionPolicy = nil
	whole = digest()
	cfg.InstanceGroup = nil
	return digest(), whole
}

// A key is equal for two loads of a version that would give the same result.
type key struct {
	weights   weightsKey
	config    [sha256.Size]byte
	placement string
}

// A weightsKey is equal for two loads that can share a backend's model.
type weightsKey struct {
	dir    string
	files  repository.Stamp
	config [sha256.Size]byte
}

// keyOf looks at the files as they are now.
func (p *plan) keyOf(version int64) key {
	return key{weightsKey{p.folder.Dir, repository.StampVersion(p.folder.Dir, version), p.opening}, p.whole, placementOf(p.draft.Config())}
}

func (p *plan) versionDir(version int64) string {
	return filepath.Join(p.folder.Dir, strconv.FormatInt(version, 10))
}

func (p *plan) spec(version int64, log *slog.Logger) backend.Spec {
	return backend.Spec{
		Name: p.folder.Name, Version: version, Namespace: p.folder.id.namespace,
		Dir: p.folder.Dir, VersionDir: p.versionDir(version),
		Config: p.draft.Config(), Log: log.With("version", version),
	}
}

// A Wanted is a version that a server would load, or why a model has none.
type Wanted struct {
	Spec    backend.Spec // with only its Name set, if Err is
	Backend backend.Backend
	Err     error
}

// Survey lists the versions that a server with these options would load, by name
// and then number, and loads none.
func Survey(opts Options) ([]Wanted, error) {
	found, _, err := (&Manager{opts: opts}).scan()
	if err != nil {
		return nil, err
	}
	var all []Wanted
	for _, name := range slices.Sorted(maps.Keys(found)) {
		for _, f := range found[name] {
			p, err := readPlan(&opts, f, request{})
			if err != nil {
				all = append(all, Wanted{Spec: backend.Spec{Name: name}, Err: err})
				continue
			}
			for _, version := range p.wanted {
				all = append(all, Wanted{Spec: p.spec(version, opts.Log.With("model", name)), Backend: p.backend})
			}
		}
	}
	return all, nil
}
