package engine

import (
	"context"
	"errors"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/backend"
	"neso/internal/config"
	"neso/internal/llm"
	"neso/internal/observe"
)

// parkingBackend makes the fake models language models that keep 1 MiB when parked.
// One whose script says "stubborn" fails to park, and "dawdling" takes a minute.
type parkingBackend struct {
	*fakeBackend
	newest atomic.Pointer[parkingModel]
}

type parkingModel struct {
	*fakeModel
	parked, dead atomic.Bool
}

func (b *parkingBackend) Open(ctx context.Context, spec backend.Spec) (backend.Model, error) {
	inner, err := b.fakeBackend.Open(ctx, spec)
	if err != nil {
		return nil, err
	}
	m := &parkingModel{fakeModel: inner.(*fakeModel)}
	b.newest.Store(m)
	return m, nil
}

func (m *parkingModel) Describe() config.Description {
	return config.Description{Parks: true, MapsSource: true, Language: &llm.Traits{}}
}

func (m *parkingModel) Memory() backend.Memory {
	switch {
	case m.dead.Load():
		return backend.Memory{}
	case m.parked.Load():
		return backend.Memory{Private: 1 << 20}
	default:
		return m.fakeModel.Memory()
	}
}

func (m *parkingModel) Park(context.Context) error {
	if strings.Contains(m.script, "stubborn") {
		return errors.New("it will not park")
	}
	if strings.Contains(m.script, "dawdling") {
		time.Sleep(time.Minute)
	}
	m.backend.record("park %s", m.script)
	m.parked.Store(true)
	m.working.Store(0)
	return nil
}

func (m *parkingModel) Resume(context.Context) error {
	if m.dead.Load() {
		return errors.New("its worker has ended")
	}
	m.backend.record("resume %s", m.script)
	m.parked.Store(false)
	return nil
}

// startParking puts models to sleep after a minute.
func (f *fixture) startParking(budgetMiB int64, most int, scripts ...string) *parkingBackend {
	b := &parkingBackend{fakeBackend: f.backend}
	f.opts.Models.Backends["fake"], f.opts.Models.MaxParked, f.opts.Models.IdleTimeout = b, most, time.Minute
	f.startOnDemand(budgetMiB, scripts...)
	return b
}

// parkInTurn leaves the models asleep, the first the longest.
func (f *fixture) parkInTurn(names ...string) {
	for _, name := range names {
		f.ask(name)
		time.Sleep(62 * time.Second)
	}
}

func (f *fixture) wantMetrics(lines ...string) {
	f.t.Helper()
	synctest.Wait()
	page := httptest.NewRecorder()
	f.opts.Models.Metrics.Handler(observe.ScrapeOptions{}).ServeHTTP(page, httptest.NewRequestWithContext(f.t.Context(), "GET", "/", nil))
	for _, line := range lines {
		if !strings.Contains(page.Body.String(), "\n"+line+"\n") {
			f.t.Errorf("the metrics lack %s", line)
		}
	}
}

func TestASleepingModelParksAndResumes(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.startParking(0, 8, "a 5")
		f.parkInTurn("a", "a")
		f.equal(f.events(), "open a 5, park a 5, resume a 5, park a 5")
		f.equal(f.index(), "a 1 READY asleep")
		f.wantMetrics("neso_models_loaded 0", "neso_models_parked 1", `neso_model_parked_bytes{model="a"} 1.048576e+06`)
	})
}

func TestWhatEndsAParking(t *testing.T) {
	for name, end := range map[string]func(*fixture, *parkingModel){
		"unload":     func(f *fixture, _ *parkingModel) { f.must(f.Unload(f.t.Context(), "a", false)) },
		"shutdown":   func(f *fixture, _ *parkingModel) { f.must(f.Close(f.t.Context())) },
		"removal":    func(f *fixture, _ *parkingModel) { f.must(os.RemoveAll(filepath.Join(f.root, "a"))) },
		"new files":  func(f *fixture, _ *parkingModel) { f.write("a/1/script", "another 5") },
		"new config": func(f *fixture, _ *parkingModel) { f.model("a", "dynamic_batching {}"); f.index() },
		"unfit":      func(_ *fixture, m *parkingModel) { m.spec.Unfit() },
		"death":      func(_ *fixture, m *parkingModel) { m.dead.Store(true) },
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, func(f *fixture) {
				b := f.startParking(10, 8, "a 5")
				f.parkInTurn("a")
				f.events()
				end(f, b.newest.Load())
				time.Sleep(2 * time.Second)
				f.equal(f.events(), "close a 5")
				f.wantMetrics("neso_models_parked 0")
			})
		})
	}
}

func TestAWakeOpensAfreshWhatItCannotResume(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		b := f.startParking(10, 8, "a 5")
		f.parkInTurn("a")
		f.events()
		b.newest.Load().dead.Store(true)
		f.equal(f.ask("a"), "a 5")
		f.equal(f.events(), "close a 5, open a 5")

		f.parkInTurn("a")
		f.write("a/1/script", "edited 10")
		f.equal(f.ask("a"), "edited 10")
		f.equal(f.events(), "park a 5, close a 5, open edited 10")
	})
}

func TestParkedModelsGiveWayFirstAndOldestFirst(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.startParking(10, 8, "a 3", "b 3", "c 3", "d 4", "e 4")
		f.parkInTurn("b", "a", "c")
		f.ask("d")
		f.events()
		f.ask("e")
		f.equal(f.events(), "close b 3, open e 4")
	})
}

func TestTwoModelsThatTakeTurnsBothStayParked(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.startParking(10, 8, "a 9", "b 9", "all 10")
		for _, name := range []string{"a", "b", "a", "b"} {
			f.ask(name)
		}
		f.equal(f.events(), "open a 9, park a 9, open b 9, park b 9, resume a 9, park a 9, resume b 9")
		f.ask("all")
		f.equal(f.events(), "park b 9, close a 9, close b 9, open all 10")
	})
}

func TestAModelThatGrowsIsRecounted(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		b := f.startParking(10, 8, "parked 2", "idle 3", "growing 4")
		f.parkInTurn("parked")
		f.ask("idle")
		answer := f.askSlowly("growing", 30*time.Second)
		f.events()
		for _, step := range []struct {
			mebibytes int64
			events    string
		}{{2, ""}, {3, "close parked 2"}, {5, "park idle 3"}, {6, "close idle 3"}} {
			b.newest.Load().working.Store(step.mebibytes << 20)
			time.Sleep(2 * time.Second)
			f.equal(f.events(), step.events)
		}
		f.equal(<-answer, "growing 4")
	})
}

func TestTheNumberOfParkedModelsIsBounded(t *testing.T) {
	for most, want := range []string{"open a 2, close a 2, open b 2, close b 2", "open a 2, park a 2, open b 2, park b 2, close a 2"} {
		onFakeTime(t, func(f *fixture) {
			f.startParking(0, most, "a 2", "b 2")
			f.parkInTurn("a", "b")
			f.equal(f.events(), want)
		})
	}
}

func TestAModelThatDoesNotParkInTimeIsClosed(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		f.startParking(0, 8, "stubborn 2", "dawdling 2")
		f.parkInTurn("stubborn")
		f.equal(f.events(), "open stubborn 2, close stubborn 2")

		f.parkInTurn("dawdling")
		f.must(f.Unload(f.t.Context(), "dawdling", false))
		time.Sleep(time.Minute)
		f.equal(f.events(), "open dawdling 2, park dawdling 2, close dawdling 2")

		f.parkInTurn("dawdling")
		f.equal(<-f.askSlowly("dawdling", time.Minute), "dawdling 2")
		f.equal(f.events(), "open dawdling 2, open dawdling 2, park dawdling 2, close dawdling 2")
	})
}

func TestAModelWhoseMappedFileIsRewrittenWaitsForTheWriter(t *testing.T) {
	onFakeTime(t, func(f *fixture) {
		b := &parkingBackend{fakeBackend: f.backend}
		f.opts.Models.Backends["fake"] = b
		f.model("a", "", "old")
		f.start()
		file, err := os.Create(filepath.Join(f.root, "a/1/script"))
		f.must(err)
		b.newest.Load().spec.Unfit()
		f.equal(f.events(), "open old, close old")

		answer := f.askSlowly("a", 0)
		for range 20 {
			time.Sleep(time.Second)
			_, err = file.WriteString("n")
			f.must(err)
		}
		f.must(file.Close())
		f.equal(<-answer, strings.Repeat("n", 20))
	})
}

func TestReportsAddUpAcrossCopiesAndSleeps(t *testing.T) {
	const labels = `{model="a",version="1"} `
	onFakeTime(t, func(f *fixture) {
		b := f.startParking(0, 8, "a 2")
		answer := f.askSlowly("a", 10*time.Second)
		f.events()
		work := llm.Report{PromptTokens: 7, CachedTokens: 3, GeneratedTokens: 2, Running: 1, CacheSize: 64, FirstTokens: []time.Duration{time.Second}}
		old := b.newest.Load().spec
		old.Report(work)
		old.Unfit()
		f.equal(f.events(), "open a 2")
		b.newest.Load().spec.Report(work)
		f.wantMetrics("neso_llm_prompt_tokens_total"+labels+"14", "neso_llm_cached_tokens_total"+labels+"6",
			"neso_llm_running_sequences"+labels+"2", "neso_llm_time_to_first_token_seconds_sum"+labels+"2")

		f.equal(<-answer, "a 2")
		f.wantMetrics("neso_llm_kv_cache_size_tokens" + labels + "64")
		f.parkInTurn("a")
		f.wantMetrics("neso_llm_generated_tokens_total"+labels+"4", "neso_llm_kv_cache_size_tokens"+labels+"0")
	})
}
