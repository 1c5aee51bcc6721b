package onnx

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"

	"neso/internal/backend"
	"neso/internal/backend/kit"
	"neso/internal/backend/onnx/modelfile"
	"neso/internal/infer"
	"neso/internal/native/libc"
	"neso/internal/native/ort"
	"neso/internal/native/pagecache"
	"neso/internal/pb"
	"neso/internal/snapshot"
)

// The files of a snapshot. Change layoutVersion with anything that they hold.
const (
	layoutVersion = "4"
	graphFile     = "graph.onnx"
	weightsFile   = "weights"
	indexFile     = "index.json"
)

// An index is what opening a snapshot needs to know beforehand.
type index struct {
	// Ports, NeedElements and Hazard are the original model's.
	Ports        ports
	NeedElements map[string]string
	Hazard       string
	Weights      modelfile.Layout
	// The memory of each stage at rest. Unpacked is nil if that stage is skipped.
	Unpacked *backend.Memory
	Packed   backend.Memory
}

var _ backend.Snapshotter = (*Backend)(nil)

// Recipe implements backend.Snapshotter.
func (b *Backend) Recipe(ctx context.Context, spec backend.Spec) (snapshot.Recipe, error) {
	settings, file, err := b.snapshotSource(spec)
	if err != nil {
		return snapshot.Recipe{}, err
	}
	recipe := snapshot.Recipe{
		Files: map[string]string{"graph": file.path},
		Facts: map[string]string{
			"backend":      Name,
			"layout":       layoutVersion,
			"optimization": strconv.Itoa(int(settings.session.Optimization)),
		},
	}
	for name := range file.external {
		recipe.Files["data/"+name] = file.externalPath(name)
	}
	// A model that could not be checked gets another try with new samples.
	if samples := spec.Config.GetModelWarmup(); len(samples) > 0 {
		if recipe.Facts["warmup"], err = kit.Digest(&pb.ModelConfig{ModelWarmup: samples}); err != nil {
			return snapshot.Recipe{}, err
		}
	}
	if cards := b.opts.GPU.Cards(spec.Config); len(cards) > 0 {
		return recipe, b.addGPUFacts(ctx, spec, cards, &recipe)
	}
	env, err := b.runtime(ctx)
	if err != nil {
		return snapshot.Recipe{}, err
	}
	recipe.Facts["runtime"], recipe.Facts["build"] = env.Version, env.Build
	return recipe, nil
}

// snapshotSource reads what a snapshot is made from, or says why there can be none.
func (b *Backend) snapshotSource(spec backend.Spec) (*settings, *modelFile, error) {
	settings, err := readSettings(kit.Quietly(spec), b.defaults)
	if err != nil {
		return nil, nil, err
	}
	file, err := findModelFile(spec)
	if err != nil {
		return nil, nil, err
	}
	switch operator := firstUsed(file.operators, random); {
	case len(settings.session.CustomOpLibraries) > 0:
		err = infer.Errorf(infer.Unsupported, "it uses a library of custom operators, which may change unseen")
	case file.outline == nil:
		err = infer.Errorf(infer.Unsupported, "it is in ONNX Runtime's own format, which cannot keep its weights apart; serve the .onnx file")
	case operator != "":
		err = infer.Errorf(infer.Unsupported, "its %s operator draws random numbers, so a snapshot's answers cannot be checked", operator)
	}
	return settings, file, err
}

// OpenSnapshot implements backend.Snapshotter.
func (b *Backend) OpenSnapshot(ctx context.Context, spec backend.Spec, dir string) (backend.Model, error) {
	// The snapshot decides, as the build for cards may have been installed since a worker's first start.
	if isForCards(dir) {
		if cards := b.opts.GPU.Cards(spec.Config); len(cards) > 0 {
			return b.openOnCards(ctx, spec, cards[0], dir)
		}
	}
	settings, err := readSettings(spec, b.defaults)
	if err != nil {
		return nil, err
	}
	env, err := b.runtime(ctx)
	if err != nil {
		return nil, err
	}
	saved := &savedModel{env: env, dir: dir, intact: spec.SnapshotIntact}
	if err := saved.readIndex(); err != nil {
		return nil, err
	}

	m := b.newModel(env, settings, spec, saved.NeedElements)
	saved.options = settings.session
	twoStages := saved.Unpacked != nil
	if err = saved.Ports.describe(&m.description, spec.Log); err == nil {
		m.current, err = saved.openStage(ctx, !twoStages)
	}
	if err != nil {
		m.releaseThreads()
		return nil, err
	}
	if twoStages {
		spec.Log.Debug("began on unpacked weights") // neso tune waits from this line to the switch
		m.packing = newPacking(saved.Weights.Packed)
		m.packing.start(m, saved, spec.Log)
	}
	return m, nil
}

// A savedModel is a snapshot's folder, from which either stage opens.
type savedModel struct {
	index
	env     *ort.Env
	dir     string
	options ort.SessionOptions
	intact  func(context.Context) bool // may be nil
}

func (s *savedModel) path(file string) string { return filepath.Join(s.dir, file) }

func (s *savedModel) readIndex() error {
	if err := kit.ReadIndex(s.path(indexFile), &s.index); err != nil {
		return err
	}
	// Touching a mapping beyond the end of its file would end the process.
	info, err := os.Stat(s.path(weightsFile))
	if want := s.Weights.Raw + s.Weights.Packed; err == nil && info.Size() != want {
		return fmt.Errorf("%s has %d bytes instead of %d", s.path(weightsFile), info.Size(), want)
	}
	return err
}

func (s *savedModel) openStage(ctx context.Context, packed bool) (*stage, error) {
	// The runtime packs the raw weights again to find out which copy to map, so
	// the packed stage reads both parts. That is why it takes time.
	needed, memory := s.Weights.Raw+s.Weights.Packed, s.Packed
	if !packed {
		needed, memory = s.Weights.Raw, *s.Unpacked
	}
	if err := pagecache.Load(ctx, s.path(weightsFile), needed); err != nil {
		return nil, err
	}
	session, err := s.openSession(ctx, packed)
	if err != nil {
		return nil, err
	}
	return newStage(session, memory), nil
}

func (s *savedModel) openSession(ctx context.Context, packed bool) (*ort.Session, error) {
	defer libc.TrimHeapSoon()
	options := s.options
	options.Optimization = ort.OptimizeNothing // it has been done
	if !packed {
		options = withConfig(options, map[string]string{"session.disable_prepacking": "1"})
		options.NoMemoryPattern = true // it would reserve room for all the weights, and never use it
	}
	session, err := s.env.NewSession(ctx, ort.Source{Path: s.path(graphFile)}, options)
	if err != nil {
		return nil, fmt.Errorf("ONNX Runtime %s cannot load the optimized graph: %w", s.env.Version, tidy(err))
	}
	return session, nil
}

func withConfig(options ort.SessionOptions, entries map[string]string) ort.SessionOptions {
	options.Config = maps.Clone(options.Config)
	maps.Copy(options.Config, entries)
	return options
}
