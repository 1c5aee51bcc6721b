package onnx

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"neso/internal/backend"
	"neso/internal/backend/kit"
	"neso/internal/backend/onnx/modelfile"
	"neso/internal/gpu"
	"neso/internal/infer"
	"neso/internal/native/cuda"
	"neso/internal/native/ort"
	"neso/internal/native/pagecache"
	"neso/internal/pb"
	"neso/internal/snapshot"
)

// A snapshot for cards has a folder for each kind of card, with either the graph as the CUDA
// provider optimized it and its weights, or TensorRT's engines. Change gpuLayoutVersion with
// anything that it holds.
const (
	gpuLayoutVersion = "1"
	gpuIndexFile     = "gpu.json"
	// sourceDir has a copy of the owner's files, if TensorRT or a group on the CPU reads them.
	sourceDir = "source"
)

type gpuSnapshot struct {
	dir          string
	Ports        ports
	NeedElements map[string]string
	// Source is the graph's name in sourceDir, or empty.
	Source string
	// Weights is by the folder of a kind of card.
	Weights map[string][]modelfile.Weight
}

// kindOf is the same for cards on which a model compiles to the same.
func kindOf(card *gpu.Device) string {
	return fmt.Sprintf("sm%d%d-%.4x", card.Major, card.Minor, sha256.Sum256([]byte(card.Name)))
}

// oneOfEachKind is sorted by kind.
func oneOfEachKind(cards []*gpu.Device) (kinds []string, first map[string]*gpu.Device) {
	first = map[string]*gpu.Device{}
	for _, card := range cards {
		if kind := kindOf(card); first[kind] == nil {
			kinds, first[kind] = append(kinds, kind), card
		}
	}
	slices.Sort(kinds)
	return kinds, first
}

func (s *gpuSettings) needsSource(cfg *pb.ModelConfig) bool {
	return s.tensorRT != nil || slices.ContainsFunc(cfg.GetInstanceGroup(), func(g *pb.ModelInstanceGroup) bool {
		return g.GetKind() == pb.ModelInstanceGroup_KIND_CPU
	})
}

// addGPUFacts knows the runtime by its file, which the server does not open.
func (b *Backend) addGPUFacts(ctx context.Context, spec backend.Spec, cards []*gpu.Device, recipe *snapshot.Recipe) error {
	settings, err := readGPUSettings(kit.Quietly(spec), b.defaults)
	if err != nil {
		return err
	}
	if settings.whyNoEngines != "" {
		return infer.Errorf(infer.Unsupported, "%s", settings.whyNoEngines)
	}
	if settings.tensorRT != nil {
		version, err := tensorRTVersion()
		if err != nil {
			return err
		}
		recipe.Facts["tensorrt"] = strconv.Itoa(version)
	}
	if recipe.Files["runtime"], err = b.opts.GPU.Library(ctx); err != nil {
		return err
	}
	driver, err := cuda.DriverVersion()
	kinds, _ := oneOfEachKind(cards)
	recipe.Facts["layout"], recipe.Facts["driver"], recipe.Facts["cards"] = "gpu-"+gpuLayoutVersion, strconv.Itoa(driver), fmt.Sprint(kinds)
	recipe.Facts["options"] = fmt.Sprintf("%q %q %q", settings.cuda, settings.tensorRT, settings.profile)
	recipe.Facts["source"] = strconv.FormatBool(settings.needsSource(spec.Config))
	return err
}

func isForCards(snapshotDir string) bool {
	_, err := os.Stat(filepath.Join(snapshotDir, gpuIndexFile))
	return err == nil
}

func readGPUSnapshot(dir string) (*gpuSnapshot, error) {
	saved := &gpuSnapshot{dir: dir}
	if err := kit.ReadIndex(filepath.Join(dir, gpuIndexFile), saved); err != nil {
		return nil, err
	}
	return saved, nil
}

func (s *gpuSource) useSnapshot(saved *gpuSnapshot) {
	if s.saved = saved; saved.Source != "" {
		s.file = saved.sourceFile()
	}
}

// uploadSize is how much of its weights' file goes to a card.
func (s *gpuSnapshot) uploadSize(card *gpu.Device) (size int64) {
	for _, w := range s.Weights[kindOf(card)] {
		size = max(size, w.Offset+w.Length)
	}
	return size
}

func (s *gpuSnapshot) sourceFile() func() (*modelFile, error) {
	return sync.OnceValues(func() (*modelFile, error) { return readModelFile(filepath.Join(s.dir, sourceDir, s.Source)) })
}

// openEngines gives the provider a copy of them: it rewrites any that it finds fault with,
// and a snapshot must not change. It has read them once the session is open.
func (s *gpuSource) openEngines(ctx context.Context, card *gpu.Device) (*cardSession, error) {
	cache, err := os.MkdirTemp("", "neso-engines-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(cache) }()
	if err := os.CopyFS(cache, os.DirFS(filepath.Join(s.saved.dir, kindOf(card)))); err != nil {
		return nil, fmt.Errorf("cannot copy its engines: %w", err)
	}
	return s.compile(ctx, card, engineCache(cache))
}

func engineCache(dir string) map[string]string {
	return map[string]string{cacheEnable: "true", cachePath: dir}
}

// openUploaded puts the weights on the card itself. The runtime would copy them one at a
// time, from memory that is not pinned.
func (s *gpuSource) openUploaded(ctx context.Context, card *gpu.Device) (*cardSession, error) {
	dir, weights := filepath.Join(s.saved.dir, kindOf(card)), s.saved.Weights[kindOf(card)]
	options, session := s.settings.sessionOn(card.Ordinal), &cardSession{freeWeights: func() {}}
	options.Optimization = ort.OptimizeNothing // it has been done
	if size := s.saved.uploadSize(card); size > 0 {
		address, err := upload(ctx, card, filepath.Join(dir, weightsFile), size)
		if err != nil {
			return nil, fmt.Errorf("cannot upload %s of weights: %w", snapshot.FormatSize(size), err)
		}
		session.freeWeights = func() { _ = card.Free(address) } // if the card has faulted, the process ends soon
		for _, w := range weights {
			data := (address + cuda.Pointer(w.Offset)).Bytes(int(w.Length))
			options.Card.Weights = append(options.Card.Weights, ort.Weight{Name: w.Name, ElementType: w.ElementType, Shape: w.Shape, Data: data})
		}
	}
	var err error
	if session.Session, err = s.env.NewSession(ctx, ort.Source{Path: filepath.Join(dir, graphFile)}, options); err != nil {
		session.freeWeights()
		return nil, fmt.Errorf("ONNX Runtime %s cannot load the optimized graph: %w", s.env.Version, tidy(err))
	}
	return session, nil
}

// upload copies the first size bytes of one of the store's files to new memory on a card.
func upload(ctx context.Context, card *gpu.Device, path string, size int64) (cuda.Pointer, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	// Touching a mapping beyond the end of its file would end the process.
	if info, err := file.Stat(); err != nil || info.Size() < size {
		return 0, errors.Join(err, fmt.Errorf("%s is cut short", path))
	}
	if err := pagecache.Load(ctx, path, size); err != nil {
		return 0, err
	}
	mapped, err := unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Munmap(mapped) }()
	address, err := card.Alloc(len(mapped))
	if err != nil {
		return 0, err
	}
	if err := card.Upload(cuda.Copy{To: address.Bytes(len(mapped)), From: mapped, ToDevice: true}); err != nil {
		return 0, errors.Join(err, card.Free(address))
	}
	return address, nil
}
