package onnx

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"

	"neso/internal/backend"
	"neso/internal/backend/isolated"
	"neso/internal/backend/kit"
	"neso/internal/backend/onnx/modelfile"
	"neso/internal/gpu"
	"neso/internal/lazy"
	"neso/internal/native/libc"
	"neso/internal/native/ort"
)

// assessOnCards sees to the runtime, without opening it in the server.
func (b *Backend) assessOnCards(ctx context.Context, spec backend.Spec, snapshotDir string) (isolated.Assessment, error) {
	assessment := isolated.Assessment{
		Hazard: "a fault on a card spoils all the process's later work there", Always: true,
		Threads: b.opts.Budget.Threads(), SharesThreads: true,
	}
	_, err := readGPUSettings(kit.Quietly(spec), b.defaults)
	if err == nil && snapshotDir == "" {
		_, err = findModelFile(spec) // before gigabytes are fetched
	}
	if err == nil {
		_, err = b.opts.GPU.Library(ctx)
	}
	return assessment, err
}

func (b *Backend) gpuRuntime(ctx context.Context) (*ort.Env, error) {
	return kit.Open(ctx, &gpuRelease, b.opts.GPU.Library, func(path string) (*ort.Env, error) {
		libc.TuneHeap()
		return ort.OpenForGPUs(path, b.opts.Budget.Threads(), b.opts.Log)
	})
}

func tensorRTVersion() (int, error) {
	version, err := ort.TensorRTVersion()
	if err != nil {
		return 0, fmt.Errorf("the tensorrt accelerator needs TensorRT 10 for CUDA 12: %w; install it and put its libraries on LD_LIBRARY_PATH, or remove the accelerator", err)
	}
	return version, nil
}

// A gpuSource makes the sessions of one model.
type gpuSource struct {
	env      *ort.Env
	settings *gpuSettings
	log      *slog.Logger
	// file finds the graph as its owner wrote it. saved is nil without a snapshot.
	file  func() (*modelFile, error)
	saved *gpuSnapshot
}

func (b *Backend) newGPUSource(ctx context.Context, spec backend.Spec) (*gpuSource, error) {
	settings, err := readGPUSettings(spec, b.defaults)
	if err != nil {
		return nil, err
	}
	if settings.tensorRT != nil {
		if _, err := tensorRTVersion(); err != nil {
			return nil, err
		}
	}
	env, err := b.gpuRuntime(ctx)
	return &gpuSource{env: env, settings: settings, log: spec.Log, file: sync.OnceValues(func() (*modelFile, error) { return findModelFile(spec) })}, err
}

// openOnCards opens from the snapshot in dir, unless that is empty.
func (b *Backend) openOnCards(ctx context.Context, spec backend.Spec, first *gpu.Device, dir string) (backend.Model, error) {
	var saved *gpuSnapshot
	if dir != "" {
		var err error
		if saved, err = readGPUSnapshot(dir); err != nil {
			return nil, err
		}
		// A worker's upload is its first, and pinning would nearly halve its rate.
		if size := saved.uploadSize(first); size > 0 {
			go first.PrepareUpload(int(size))
		}
	}
	source, err := b.newGPUSource(ctx, spec)
	if err != nil {
		return nil, err
	}
	var needElements map[string]string
	if saved != nil {
		source.useSnapshot(saved)
		needElements = saved.NeedElements
	} else if file, err := source.file(); err != nil {
		return nil, err
	} else {
		needElements = modelfile.NeedElements(file.outline)
	}
	m := &gpuModel{
		host:   b.newModel(source.env, source.settings.settings, spec, needElements),
		source: source, unfit: spec.Unfit, sessions: map[*gpu.Device]*cardSession{},
	}
	m.host.description.GPU, m.host.description.DeviceTensors = true, true
	if err := m.describe(ctx, first); err != nil {
		_ = m.Close()
		return nil, err
	}
	return m, nil
}

// A cardSession is the one that all of a card's instances run.
type cardSession struct {
	*ort.Session
	// freeWeights is set if the weights were uploaded for it, and not by it.
	freeWeights func()
	// profiled says that TensorRT took the profile from the configuration's shapes.
	profiled bool
}

func (c *cardSession) close() {
	c.Close()
	if c.freeWeights != nil {
		c.freeWeights()
	}
	libc.TrimHeapSoon()
}

func (s *gpuSource) open(ctx context.Context, card *gpu.Device) (session *cardSession, err error) {
	switch {
	case s.saved == nil:
		session, err = s.compile(ctx, card, nil)
	case s.settings.tensorRT != nil:
		session, err = s.openEngines(ctx, card)
	default:
		session, err = s.openUploaded(ctx, card)
	}
	if err != nil {
		return nil, fmt.Errorf("on GPU %d: %w", card.Ordinal, err)
	}
	return session, nil
}

// compile opens the owner's graph. cache is further options for TensorRT.
func (s *gpuSource) compile(ctx context.Context, card *gpu.Device, cache map[string]string) (*cardSession, error) {
	file, err := s.file()
	if err != nil {
		return nil, err
	}
	if s.settings.tensorRT != nil && s.saved == nil {
		s.log.Info("compiling with TensorRT, which can take minutes", "gpu", card.Ordinal)
	}
	var profile map[string]string
	if file.needsProfile() {
		profile = s.settings.profile
	}
	session, err := file.open(ctx, s.env, s.settings.sessionOn(card.Ordinal, profile, cache))
	if err != nil && profile != nil && ctx.Err() == nil && !errors.Is(err, ort.ErrProvider) && !lacksMemory(err) {
		// So it goes when TensorRT takes only parts of a graph, as their inputs need profiles too.
		s.log.Warn("TensorRT did not take the configuration's shapes, so it compiles as requests bring new ones; set "+profileMin+" and its fellows, or add model_warmup", "error", err)
		profile = nil
		session, err = file.open(ctx, s.env, s.settings.sessionOn(card.Ordinal, cache))
	}
	if err != nil {
		return nil, err
	}
	return &cardSession{Session: session, profiled: profile != nil}, nil
}

// providerError is for an error that wraps ort.ErrProvider, which is no fault of the model's file.
func providerError(env *ort.Env, err error) error {
	advice := "check the parameters of gpu_execution_accelerator, and that the driver runs CUDA 12; or set kind: KIND_CPU"
	switch message := err.Error(); {
	case lacksMemory(err):
		advice = "unload other models from that card"
	case strings.Contains(message, "libnvonnxparser"), strings.Contains(message, "libnvinfer"):
		advice = "put all of TensorRT 10's libraries on LD_LIBRARY_PATH, its ONNX parser too, or remove the tensorrt accelerator"
	case lacksProvider().MatchString(message):
		advice = "use the build that 'neso runtime install onnxruntime-gpu' fetches, or set kind: KIND_CPU"
	}
	return fmt.Errorf("ONNX Runtime %s cannot start a %w: %w; %s", env.Version, ort.ErrProvider, tidy(err), advice)
}

var lacksProvider = lazy.Regexp(`not enabled in this build|Failed to load (shared )?library`)
