package onnx

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"neso/internal/backend"
	"neso/internal/backend/kit"
	"neso/internal/backend/onnx/modelfile"
	"neso/internal/gpu"
	"neso/internal/infer"
)

func (b *Backend) buildForCards(ctx context.Context, spec backend.Spec, file *modelFile, cards []*gpu.Device, dir string) error {
	source, err := b.newGPUSource(ctx, kit.Quietly(spec))
	if err != nil {
		return err
	}
	saved := &gpuSnapshot{dir: dir, NeedElements: modelfile.NeedElements(file.outline), Weights: map[string][]modelfile.Weight{}}
	if source.settings.needsSource(spec.Config) {
		if err := file.copyTo(filepath.Join(dir, sourceDir)); err != nil {
			return err
		}
		saved.Source = filepath.Base(file.path)
	}
	source.useSnapshot(saved)
	runner, err := source.env.NewRunner(nil)
	if err != nil {
		return err
	}
	defer runner.Close()

	kinds, cardOf := oneOfEachKind(cards)
	for _, kind := range kinds {
		build := &builder{source: file, runner: runner, savedModel: savedModel{
			env: source.env, dir: filepath.Join(dir, kind), options: source.settings.sessionOn(cardOf[kind].Ordinal),
		}}
		if err := os.Mkdir(build.dir, 0o700); err != nil {
			return err
		}
		if err := build.runOnCard(ctx, spec, source, cardOf[kind]); err != nil {
			return cmp.Or(ctx.Err(), retriedIfFull(err))
		}
		saved.Ports = build.Ports
	}
	return kit.WriteIndex(filepath.Join(dir, gpuIndexFile), saved)
}

// retriedIfFull keeps a card that has no room from ruling a snapshot out for good. A build
// often runs beside the model that is serving, and so needs room for a second copy.
func retriedIfFull(err error) error {
	if lacksMemory(err) {
		return infer.Errorf(infer.Unavailable, "%w", err)
	}
	return err
}

// runOnCard fills the folder of one kind of card, and checks a session that is opened from it.
func (b *builder) runOnCard(ctx context.Context, spec backend.Spec, source *gpuSource, card *gpu.Device) error {
	fill := b.saveOptimized
	if source.settings.tensorRT != nil {
		fill = b.saveEngines
	}
	if err := fill(ctx, spec, source, card); err != nil {
		return err
	}
	session, err := source.open(ctx, card)
	if err != nil {
		return infer.Errorf(infer.Unsupported, "%w", err)
	}
	defer session.close()
	return b.compare(ctx, session.Session)
}

func (b *builder) saveOptimized(ctx context.Context, spec backend.Spec, source *gpuSource, card *gpu.Device) error {
	if err := b.optimize(ctx, spec); err != nil {
		return err
	}
	graph, err := modelfile.Read(b.path(graphFile))
	source.saved.Weights[kindOf(card)] = modelfile.Weights(graph)
	return err
}

func (b *builder) saveEngines(ctx context.Context, spec backend.Spec, source *gpuSource, card *gpu.Device) error {
	session, err := source.compile(ctx, card, engineCache(b.dir))
	if err != nil {
		return err
	}
	defer session.close()
	found, err := portsOf(session.Session)
	if err != nil {
		return err
	}
	// An engine that is compiled during a run is also read during one, when its copy is gone.
	engines, _ := filepath.Glob(filepath.Join(b.dir, "*.engine"))
	switch {
	case !session.profiled && !source.settings.hasOwnProfile() && !found.allFixed():
		return infer.Errorf(infer.Unsupported, "TensorRT does not know all its shapes beforehand; %s", found.howToBound())
	case len(engines) == 0:
		return infer.Errorf(infer.Unsupported, "TensorRT compiled no part of it at the load")
	}
	return b.recordAnswers(ctx, spec, session.Session)
}

// copyTo copies the graph and its external data, under their own names.
func (f *modelFile) copyTo(dir string) error {
	for _, name := range append(slices.Collect(maps.Keys(f.external)), filepath.Base(f.path)) {
		if err := copyFile(f.externalPath(name), filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}

func copyFile(from, to string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Close())
}
