package server

import (
	"context"
	"io"
	"maps"
	"net"
	"slices"
	"strings"

	"neso/internal/access"
	"neso/internal/api"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/lifecycle"
	"neso/internal/pb"
	"neso/internal/repository"
	"neso/internal/runtimes"
)

// guardUploads returns the models as a listener's clients may see them. A model's files can
// run code, so they are taken only from this machine, from a client that has had to show a
// secret to control models at all, or if the operator allows it.
func (s *server) guardUploads(models api.Server, protocol Protocol, listener net.Addr) api.Server {
	if s.AllowUploads || isLoopback(listener) || s.gate(protocol).Guards(access.ChangeModels) {
		return models
	}
	return noUploads{models, &s.Engine.Models, s.Runtimes, s.Libraries.TakeOver}
}

// noUploads loads only what the operator put in the repositories.
type noUploads struct {
	api.Server
	models   *lifecycle.Options
	runtimes runtimes.Finder
	takeOver []string
}

func (noUploads) Push(_ context.Context, model string, _ int64, _ io.Reader) (int64, error) {
	return 0, errUpload(model, "a push can run code")
}

func (s noUploads) Load(ctx context.Context, model string, override infer.Override) error {
	if len(override.Files) > 0 {
		return errUpload(model, "a load with files can run code")
	}
	if override.Config != "" {
		for _, dir := range s.foldersOf(model) {
			if err := s.checkConfig(ctx, model, dir, override.Config); err != nil {
				return err
			}
		}
		for _, dir := range s.mirrorsOf(model) {
			if err := s.checkMirroredConfig(model, dir, override.Config); err != nil {
				return err
			}
		}
	}
	return s.Server.Load(ctx, model, override)
}

// foldersOf gives a model that has no folder an empty name for one, as it may get one at any moment.
func (s noUploads) foldersOf(model string) (dirs []string) {
	if repository.CheckName(model) == nil {
		for _, root := range s.models.Repositories {
			if found, ok := repository.Find(root, model); ok {
				dirs = append(dirs, found.Dir)
			}
		}
	}
	if len(dirs) == 0 {
		return []string{""}
	}
	return dirs
}

// mirrorsOf returns the folders that a load may download the model to.
func (s noUploads) mirrorsOf(model string) (dirs []string) {
	if repository.CheckName(model) != nil {
		return nil
	}
	isLocal := s.foldersOf(model)[0] != ""
	for _, store := range s.models.Stores {
		// Only for a model with no folder does a load list the stores anew.
		if place, listed := store.Find(model); listed || !isLocal {
			dirs = append(dirs, place.Dir)
		}
	}
	return dirs
}

// checkMirroredConfig cannot go by the files, as the config decides which are downloaded.
func (s noUploads) checkMirroredConfig(model, dir, text string) error {
	draft, err := config.FromJSON(dir, text)
	if err != nil {
		return nil
	}
	_ = draft.Resolve(model, s.models.Config) // if it fails, the backend is as written
	if asked := draft.Config(); s.mayBeLibrary(model, asked, dir) && changesLibrary(asked, s.ownConfig(model, dir)) {
		return errUpload(model, choosesLibrary)
	}
	return nil
}

// mayBeLibrary reports whether any files that dir has yet to get could have a library run the model.
func (s noUploads) mayBeLibrary(model string, cfg *pb.ModelConfig, dir string) bool {
	switch backend := cfg.GetBackend(); {
	case config.NamesPython(cfg) || cfg.GetEnsembleScheduling() != nil:
		return false
	case config.NamesOwnLibrary(cfg) || slices.Contains(s.takeOver, backend):
		return true
	case backend == "":
		// It will follow from the platform, the files or a name such as model.backend.
		return len(s.takeOver) > 0 || cfg.GetPlatform() == "" && strings.Contains(model, ".")
	default:
		return !HasBackend(backend) && !s.models.Config.IsPythonBased(cfg, dir)
	}
}

// ownConfig is nil if the folder has none that can be read.
func (s noUploads) ownConfig(model, dir string) *pb.ModelConfig {
	if dir == "" {
		return nil
	}
	draft, err := config.Load(dir, s.models.ConfigName)
	if err != nil {
		return nil
	}
	_ = draft.Resolve(model, s.models.Config) // if it fails, the backend is as written
	return draft.Config()
}

// checkConfig lets a client's config do to the machine only what the folder's own does.
// It passes one with a mistake, which the load finds in the same way, and reports.
func (s noUploads) checkConfig(ctx context.Context, model, dir, text string) error {
	asked, err := config.FromJSON(dir, text)
	if err != nil {
		return nil
	}
	own := s.ownConfig(model, dir)
	wanted, granted := diskSettings(asked.Config()), diskSettings(own)
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if wanted[name] != granted[name] {
			return errUpload(model, "a config that sets "+infer.Quote(name)+" can run code or reach files outside the model's folder")
		}
	}
	if dir != "" && asked.Resolve(model, s.models.Config) == nil {
		if isLibrary := s.models.Config.IsLibrary; isLibrary != nil && isLibrary(asked.Config(), dir) && changesLibrary(asked.Config(), own) {
			return errUpload(model, choosesLibrary)
		}
		if need := needOf(asked.Config()); need != needOf(own) && s.wouldInstall(ctx, need) {
			return errUpload(model, "this config would install a runtime for backend "+infer.Quote(need.backend))
		}
	}
	return nil
}

func errUpload(model, why string) error {
	return infer.Errorf(infer.Forbidden,
		"model %s: %s, and this server listens beyond loopback with no API keys; make the change in its repository, or start it with --api-keys-file or --allow-model-upload",
		infer.Quote(model), why)
}
