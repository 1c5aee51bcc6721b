package server

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"neso/internal/backend"
	"neso/internal/backend/library"
	"neso/internal/backend/locate"
	"neso/internal/backend/python"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/observe"
	"neso/internal/pb"
	"neso/internal/runtimes"
)

// LibraryOptions are for the backends that were built for Triton.
type LibraryOptions struct {
	// Settings are the --backend-config keys as they were given, by backend; "" has those for all.
	Settings map[string]map[string]string
	// TakeOver names the backends whose library comes before a built-in or Python-based one.
	TakeOver []string
}

// libraryWorker is the command line that calls RunLibraryWorker, whatever the server's own name.
var libraryWorker = []string{"neso", "library-worker"}

// RunLibraryWorker hosts one model's backend library for the process that started this one.
func RunLibraryWorker() error { return library.Work() }

// libraries decides which models a library runs, and finds it for them.
type libraries struct {
	locate.Search
	takeOver []string
	runtimes *runtimes.Finder
	python   *python.Backend // only asked which backends are Python-based
}

func (o *Options) libraries() *libraries {
	return &libraries{
		Search: locate.Search{
			BackendDir: o.BackendDir, Settings: o.Libraries.Settings,
			AutoComplete: o.Engine.Models.Config.AutoComplete, MinComputeCapability: o.MinComputeCapability,
		},
		takeOver: o.Libraries.TakeOver, runtimes: &o.Runtimes, python: python.New(python.Options{BackendDir: o.BackendDir}),
	}
}

// LibraryOf returns the library that Triton would run a model with, if there is one, and whether this server does.
func (o *Options) LibraryOf(cfg *pb.ModelConfig, modelDir string) (path string, runs bool) {
	if cfg.GetBackend() == "" || config.NamesPython(cfg) {
		return "", false
	}
	l := o.libraries()
	found, _ := l.FindAny(cfg, modelDir)
	return found.Path, l.runs(cfg, modelDir)
}

// AddLibraries adds the backends that were built for Triton to the engine's. It follows AddPython.
func (o *Options) AddLibraries(metrics *observe.Custom) {
	l, models := o.libraries(), &o.Engine.Models
	b := library.New(library.Options{
		Find: l.find, Command: libraryWorker, Budget: models.Threads, AutoComplete: l.AutoComplete, Metrics: metrics,
	})
	log, other := models.Log, models.OtherBackend
	var warned sync.Map // by model folder
	models.Config.IsLibrary = l.runs
	models.OtherBackend = func(cfg *pb.ModelConfig, modelDir string) backend.Backend {
		if l.runs(cfg, modelDir) {
			return b
		}
		if slices.Contains(l.takeOver, cfg.GetBackend()) && HasBackend(cfg.GetBackend()) && !config.NamesPython(cfg) {
			if _, again := warned.LoadOrStore(modelDir, true); !again {
				log.Warn("--backend-libraries has no effect on this model, as there is no "+l.WhereSought(cfg, modelDir), "model", cfg.GetName())
			}
		}
		return other(cfg, modelDir)
	}
	models.NoBackend = func(cfg *pb.ModelConfig, modelDir string) error {
		return infer.Errorf(infer.Unsupported, "this server has no backend %s: built in are %s, and there is no %s",
			infer.Quote(cfg.GetBackend()), strings.Join(slices.Sorted(maps.Keys(models.Backends)), ", "), l.WhereSought(cfg, modelDir))
	}
}

// runs reports whether a library is to run the model. Triton prefers any that it finds. Here a
// built-in or Python-based backend comes first unless the user says otherwise, since Triton's own
// libraries may lie in the default --backend-directory. A built-in one's model costs no look at the disk.
func (l *libraries) runs(cfg *pb.ModelConfig, modelDir string) bool {
	takesOver := slices.Contains(l.takeOver, cfg.GetBackend())
	switch {
	case cfg.GetBackend() == "" || config.NamesPython(cfg):
		return false
	case config.NamesOwnLibrary(cfg):
		return true
	case HasBackend(cfg.GetBackend()) && !takesOver:
		return false
	}
	_, found := l.FindAny(cfg, modelDir)
	return found && (takesOver || l.python.Based(cfg, modelDir) == nil)
}

// find judges the file as far as it can before it asks for the host, which may have to be compiled.
func (l *libraries) find(ctx context.Context, spec backend.Spec) (locate.Library, error) {
	found, err := l.Find(spec.Config, spec.Dir, spec.VersionDir)
	if err != nil {
		return found, err
	}
	links, err := locate.Inspect(found.Path)
	if err != nil {
		return found, err
	}
	if found.Host, err = l.runtimes.Library(ctx, runtimes.CPP); err != nil {
		return found, err
	}
	return found, links.CheckAgainst(found.Host)
}
