package llamacpp

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"neso/internal/backend"
	"neso/internal/backend/llamacpp/convert"
	"neso/internal/backend/llamacpp/generator"
	"neso/internal/backend/llamacpp/gguf"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/llm"
	"neso/internal/native/pagecache"
)

// An origin says whose files a model runs from.
type origin int

const (
	inPlace  origin = iota // the user's, which may change
	ownFiles               // a copy or a conversion
)

// watchEvery is how soon an idle model finds that its file has changed. A busy one
// finds it at its next token.
const watchEvery = 500 * time.Millisecond

// A model is one generator or more, which all its instances feed. It is a backend.Parker.
type model struct {
	spec     backend.Spec
	replicas replicas
	// generator is the first, and speaks for the vocabulary.
	generator   *generator.Generator
	description config.Description
	files       heldFiles

	maxRequests int64
	requests    atomic.Int64 // running and waiting

	unfit        sync.Once
	stopWatching func()
}

func (b *Backend) openModel(ctx context.Context, spec backend.Spec, paths []string, from origin) (_ backend.Model, err error) {
	settings, err := b.readSettings(spec)
	if err != nil {
		return nil, err
	}
	m := &model{spec: spec, maxRequests: int64(settings.maxRequests), stopWatching: func() {}}
	if m.files, err = holdFiles(paths); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			m.files.close()
		}
	}()
	header, err := gguf.Read(paths[0])
	if err != nil {
		return nil, infer.Invalidf("%w", err)
	}
	traits, err := traitsOf(header)
	if err != nil {
		return nil, err
	}
	options := settings.generator
	options.StallAfter = config.OwnSettings(spec.Config).HangTimeout
	if _, own := spec.Config.GetParameters()["context_length"]; !own {
		// The server's default is for many models, and must not fail one with a shorter context.
		options.ContextLength = min(options.ContextLength, header.Setting("context_length"))
	}
	if from == inPlace {
		options.Intact = m.intact
	}
	whyNoGPU, err := b.startGenerators(ctx, m, options, settings.split)
	if err != nil {
		return nil, err
	}

	info := m.generator.Info()
	traits.ContextLength, traits.EmbedsOnly = info.ContextLength, info.EmbedsOnly
	onCards := whyNoGPU == ""
	m.description = config.Description{
		Inputs: inputs, Outputs: outputs, SelfBatching: true, MapsSource: from == inPlace, Parks: true, Language: traits,
		GPU: onCards, WhyNoGPU: whyNoGPU, SpansGPUs: onCards && settings.split.mode != "none",
	}
	warnOfIdleSettings(spec, onCards)
	for line := range strings.Lines(header.String(convert.KeyWarnings)) {
		spec.Log.Warn("the converted model departs from its checkpoint", "how", strings.TrimSpace(line))
	}
	if from == inPlace {
		m.watch()
	}
	return m, nil
}

func traitsOf(header *gguf.Model) (*llm.Traits, error) {
	bos, bosErr := header.TokenText(gguf.KeyBOS)
	eos, eosErr := header.TokenText(gguf.KeyEOS)
	return &llm.Traits{
		ChatTemplate: header.String(gguf.KeyChatTemplate), ToolTemplate: header.String(gguf.KeyToolTemplate), BOS: bos, EOS: eos,
	}, errors.Join(bosErr, eosErr)
}

// startGenerators says why they are on the CPU, if they are.
func (b *Backend) startGenerators(ctx context.Context, m *model, options generator.Options, s split) (whyNoGPU string, err error) {
	path, library, err := b.openLibrary(ctx, m.spec.Config)
	if err != nil {
		return "", err
	}
	copies, whyNoGPU, err := b.placeCopies(m.spec.Config, s, library)
	if err != nil {
		return "", err
	}
	warnOfSlowBuild(path, library, m.spec.Log)
	if options.Threads > b.opts.Budget.Threads() {
		m.spec.Log.Warn("the parameter threads is above the server's budget, so the model gets that; lower it or raise --threads",
			"threads", options.Threads, "budget", b.opts.Budget.Threads())
		options.Threads = b.opts.Budget.Threads()
	}
	options.Library, options.Log = path, m.spec.Log
	var names []string
	for _, file := range m.files {
		options.Paths = append(options.Paths, aliasOf(file.File))
		// Reversed, so that descriptor 10 is replaced before descriptor 1.
		names = append([]string{aliasOf(file.File), file.name()}, names...)
	}
	if err := m.readAhead(ctx); err != nil {
		return "", err
	}
	for range copies {
		m.replicas.all = append(m.replicas.all, new(replica))
	}
	for i, r := range m.replicas.all {
		options.Offload, options.Report = copies[i], m.replicas.reporter(r, m.spec.Report)
		if r.Generator, err = generator.Open(options); err != nil {
			_ = m.replicas.each((*generator.Generator).Close)
			cause := strings.NewReplacer(names...).Replace(err.Error())
			return "", infer.Errorf(infer.CodeOf(err), "%s: %s", infer.Quote(m.files[0].name()), cause)
		}
	}
	m.generator = m.replicas.all[0].Generator
	return whyNoGPU, nil
}

func (m *model) readAhead(ctx context.Context) error {
	for _, file := range m.files {
		if err := pagecache.Load(ctx, aliasOf(file.File), file.size); err != nil {
			return fmt.Errorf("cannot read %s: %w", infer.Quote(file.Name()), err)
		}
	}
	return nil
}

// intact also asks the server for a reload, the first time that it fails.
func (m *model) intact() error {
	err := m.files.intact()
	if err != nil {
		m.unfit.Do(func() {
			m.spec.Log.Warn("its file has changed", "error", err)
			if m.spec.Unfit != nil {
				m.spec.Unfit()
			}
		})
	}
	return err
}

func (m *model) watch() {
	stop := make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() {
		ticker := time.NewTicker(watchEvery)
		defer ticker.Stop()
		for m.intact() == nil {
			select {
			case <-ticker.C:
			case <-stop:
				return
			}
		}
	})
	m.stopWatching = sync.OnceFunc(func() {
		close(stop)
		watcher.Wait()
	})
}

func (m *model) Describe() config.Description { return m.description }

func (m *model) Memory() (sum backend.Memory) {
	for _, r := range m.replicas.all {
		memory := r.Memory()
		sum = backend.Memory{Mapped: max(sum.Mapped, memory.Mapped), Private: sum.Private + memory.Repacked + memory.Cache}
	}
	return sum
}

func (m *model) Park(context.Context) error {
	m.stopWatching()
	return m.replicas.each((*generator.Generator).Park)
}

func (m *model) Resume(ctx context.Context) error {
	if m.description.MapsSource {
		if err := m.files.intact(); err != nil {
			return err
		}
		m.watch()
	}
	// The page cache may have let go of the weights during the sleep.
	if err := m.readAhead(ctx); err != nil {
		return err
	}
	return m.replicas.each((*generator.Generator).Resume)
}

func (m *model) Close() error {
	m.stopWatching()
	defer m.files.close()
	return m.replicas.each((*generator.Generator).Close)
}
