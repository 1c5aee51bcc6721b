package onnx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"

	"neso/internal/backend"
	"neso/internal/backend/kit"
	"neso/internal/backend/onnx/modelfile"
	"neso/internal/backend/onnx/probe"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/native/libc"
	"neso/internal/native/ort"
	"neso/internal/native/pagecache"
	"neso/internal/tensor"
)

const (
	// minMappedTensor is the size below which copying a tensor is cheaper than mapping it.
	minMappedTensor = 16 << 10
	// minPackedForTwoStages is where packing begins to cost more than opening a session does.
	minPackedForTwoStages = 512 << 10
	// savedWeightsFile is the runtime's own arrangement, until it has been copied.
	savedWeightsFile = "weights.saved"
)

// A builder makes one snapshot. It has one session open at a time.
type builder struct {
	savedModel
	source *modelFile
	runner *ort.Runner
	// outputs are those that the checks compare.
	outputs []string
	checks  []probe.Check
	// overhead is the memory of a session of the saved graph, outside its arena.
	overhead int64
}

// BuildSnapshot implements backend.Snapshotter.
func (b *Backend) BuildSnapshot(ctx context.Context, spec backend.Spec, dir string) error {
	settings, file, err := b.snapshotSource(spec)
	if err != nil {
		return err
	}
	if cards := b.opts.GPU.Cards(spec.Config); len(cards) > 0 {
		return b.buildForCards(ctx, spec, file, cards, dir)
	}
	env, err := b.runtime(ctx)
	if err != nil {
		return err
	}
	runner, err := env.NewRunner(nil)
	if err != nil {
		return err
	}
	defer runner.Close()
	build := &builder{source: file, runner: runner, savedModel: savedModel{
		index: index{NeedElements: modelfile.NeedElements(file.outline), Hazard: modelfile.Hazard(file.outline)}, env: env, dir: dir,
		options: ort.SessionOptions{Name: spec.Name, Optimization: settings.session.Optimization, Config: map[string]string{}},
	}}
	err = build.run(ctx, spec)
	// An interrupted step may look like one that can never work.
	return cmp.Or(ctx.Err(), err)
}

func (b *builder) run(ctx context.Context, spec backend.Spec) error {
	if err := b.optimize(ctx, spec); err != nil {
		return err
	}
	var err error
	if b.Packed, err = b.check(ctx, true); err != nil {
		return err
	}
	if b.Weights.Packed >= minPackedForTwoStages && firstUsed(b.source.operators, slowUnpacked) == "" {
		if memory, err := b.check(ctx, false); err == nil {
			memory.Mapped = b.Weights.Raw // the packed copies are mapped too, but never read
			b.Unpacked = &memory
		} else {
			spec.Log.Debug("the snapshot has no unpacked stage", "reason", err)
		}
	}
	return kit.WriteIndex(b.path(indexFile), b.index)
}

// optimize writes the graph and its weights, and keeps the answers that they must give.
func (b *builder) optimize(ctx context.Context, spec backend.Spec) error {
	if err := b.recordPlainAnswers(ctx, spec); err != nil {
		return err
	}
	if err := b.save(ctx); err != nil {
		return err
	}
	return b.arrange()
}

func (b *builder) recordPlainAnswers(ctx context.Context, spec backend.Spec) error {
	session, err := b.source.open(ctx, b.env, b.options)
	if err != nil {
		return err
	}
	defer closeAndTrim(session)
	return b.recordAnswers(ctx, spec, session)
}

func (b *builder) recordAnswers(ctx context.Context, spec backend.Spec, session *ort.Session) (err error) {
	if b.Ports, err = portsOf(session); err != nil {
		return err
	}
	var description config.Description
	if err := b.Ports.describe(&description, slog.New(slog.DiscardHandler)); err != nil {
		return infer.Errorf(infer.Unsupported, "%w", err)
	}
	for _, output := range b.Ports.Outputs {
		if output.Type.Valid() && !output.Optional {
			b.outputs = append(b.outputs, output.Name)
		}
	}
	if b.checks, err = probe.Record(description.Inputs, spec, b.runOn(ctx, session)); err != nil {
		return infer.Errorf(infer.Unsupported, "a snapshot cannot be checked, as %w; add a model_warmup sample that the model accepts", err)
	}
	return nil
}

func (b *builder) runOn(ctx context.Context, session *ort.Session) probe.Run {
	return func(inputs []tensor.Tensor) ([]tensor.Tensor, error) {
		outputs, err := b.runner.Run(ctx, session, inputs, b.outputs)
		return outputs, tidy(err)
	}
}

// save has the runtime write the optimized graph, and its weights both raw and, for the CPU, packed.
func (b *builder) save(ctx context.Context) error {
	options := withConfig(b.options, map[string]string{
		"session.optimized_model_external_initializers_file_name":         savedWeightsFile,
		"session.optimized_model_external_initializers_min_size_in_bytes": strconv.Itoa(minMappedTensor),
	})
	if options.Card == nil {
		options.Config["session.save_external_prepacked_constant_initializers"] = "1"
	}
	options.SaveAs = b.path(graphFile)
	session, err := b.source.open(ctx, b.env, options)
	if err != nil {
		// It has just loaded, and the runtime does not say why a write failed.
		return fmt.Errorf("ONNX Runtime cannot save the optimized model in %s; is that disk full? %w", b.dir, errors.Unwrap(err))
	}
	closeAndTrim(session)
	return nil
}

// arrange replaces the files that the runtime saved with the snapshot's own.
func (b *builder) arrange() error {
	model, err := modelfile.Read(b.path(graphFile))
	if err != nil {
		return fmt.Errorf("%s: %w", b.path(graphFile), err)
	}
	// The runtime leaves no file if it has nothing to put there.
	saved, err := os.OpenFile(b.path(savedWeightsFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer saved.Close()
	if err := os.Remove(saved.Name()); err != nil {
		return err
	}
	weights, err := os.OpenFile(b.path(weightsFile), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	b.Weights, err = modelfile.Arrange(model, pagecache.ReadOnce{File: saved}, weights, weightsFile)
	if err := cmp.Or(err, weights.Close()); err != nil {
		return fmt.Errorf("cannot copy the saved weights: %w", err)
	}
	graph, err := proto.Marshal(model)
	if err != nil {
		return err
	}
	b.overhead = int64(len(graph)) + sessionOverhead(modelfile.Operators(model))
	return cmp.Or(os.Remove(b.path(graphFile)), os.WriteFile(b.path(graphFile), graph, 0o600))
}

// check compares one stage with the plain model, and returns its memory at rest.
func (b *builder) check(ctx context.Context, packed bool) (backend.Memory, error) {
	session, err := b.openSession(ctx, packed)
	if err != nil {
		return backend.Memory{}, infer.Errorf(infer.Unsupported, "%w", err)
	}
	defer closeAndTrim(session)
	// Only the kernels know which weights they map, and which they copy.
	copied := session.Arena().Used
	mapped, err := pagecache.Mapped(b.path(weightsFile))
	if err != nil {
		return backend.Memory{}, err
	}
	return backend.Memory{Mapped: mapped, Private: b.overhead + copied}, b.compare(ctx, session)
}

// compare says how a session of the snapshot differs from the plain model.
func (b *builder) compare(ctx context.Context, session *ort.Session) error {
	found, err := portsOf(session)
	if err != nil {
		return err
	}
	if !slices.Equal(names(found.Inputs), names(b.Ports.Inputs)) || !slices.Equal(names(found.Outputs), names(b.Ports.Outputs)) {
		return infer.Errorf(infer.Unsupported, "the optimized graph has other inputs or outputs than the model")
	}
	for _, check := range b.checks {
		if err := check.Repeat(b.runOn(ctx, session)); err != nil {
			return infer.Errorf(infer.Unsupported, "the optimized graph does not answer as the model does: %w", err)
		}
	}
	return nil
}

// names lists the ports' names, sorted.
func names(list []ort.Port) (sorted []string) {
	for _, port := range list {
		sorted = append(sorted, port.Name)
	}
	slices.Sort(sorted)
	return sorted
}

func closeAndTrim(session *ort.Session) {
	session.Close()
	libc.TrimHeap()
}
