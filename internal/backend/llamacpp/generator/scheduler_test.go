package generator

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/infer"
	"neso/internal/llm"
)

// promptOf makes prompts that differ from their first token if their seeds are below 8.
func promptOf(seed, length int) []int32 {
	random := rand.New(rand.NewPCG(1, uint64(seed)))
	prompt := []int32{int32(seed % len(letters))}
	for len(prompt) < length {
		prompt = append(prompt, random.Int32N(int32(len(letters))))
	}
	return prompt
}

// start sends a request. Its function waits for the outcome, and checks any text.
func (r *rig) start(ctx context.Context, t *testing.T, request Request) func() outcome {
	result := make(chan outcome, 1)
	go func() { result <- collect(ctx, r.Generate, request) }()
	synctest.Wait()
	return func() outcome {
		t.Helper()
		o := <-result
		for _, text := range o.texts {
			if want := continuation(request.Prompt, *request.Sampling.MaxTokens); o.err == nil && text != want {
				t.Errorf("got %q, want %q", text, want)
			}
		}
		return o
	}
}

func TestALongPromptDelaysAStreamByOnlyAChunk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Options{PrefillChunk: 20}, false)
		stream := r.start(t.Context(), t, greedy(promptOf(0, 4), 100))
		long := r.start(t.Context(), t, greedy(promptOf(1, 1000), 1))
		if gap, first := stream().gap, long().first; gap != 21*tokenTime || first != (4+1000+50)*tokenTime {
			t.Errorf("the stream waited up to %v, and the long prompt %v", gap, first)
		}
	})
}

func TestPrefixesAreComputedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Options{}, false)
		prefix := promptOf(0, 1000)
		choices := greedy(slices.Concat(prefix, promptOf(1, 50)), 5)
		choices.Sampling.N = 4
		first := r.start(t.Context(), t, choices)
		alongside := r.start(t.Context(), t, greedy(slices.Concat(prefix, promptOf(2, 50)), 5))
		if a, b := first(), alongside(); a.cached != 0 || b.cached != 1000 || max(a.last, b.last) != (1050+50+3+5*4)*tokenTime {
			t.Errorf("%+v beside %+v", a, b)
		}
		if later := r.start(t.Context(), t, greedy(slices.Concat(prefix, promptOf(3, 7)), 5))(); later.cached != 1000 || later.first != 7*tokenTime {
			t.Errorf("after they ended: %+v", later)
		}
	})
}

func TestTheCacheStartsSmallAndGrowsToItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Options{CacheTokens: 900}, false)
		o := collect(t.Context(), r.Generate, greedy(promptOf(0, 10), 5000))
		if o.texts[0] != continuation(promptOf(0, 10), 890) || o.finishes[0] != llm.OutOfTokens || !slices.Equal(r.sizes, []int{256, 512, 900}) {
			t.Errorf("%d tokens, %q, in caches of %v", len(o.texts[0]), o.finishes, r.sizes)
		}
	})
}

func TestFinishedSequencesDoNotGrowALargeCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Options{}, false)
		for seed := range 8 {
			r.start(t.Context(), t, greedy(promptOf(seed, 3000), 1))()
		}
		if latest := r.start(t.Context(), t, greedy(promptOf(7, 3000), 1))(); r.size >= 2*retainedCells || latest.cached != 2999 {
			t.Errorf("caches of %v, and %d tokens found", r.sizes, latest.cached)
		}
	})
}

func TestShortRequestsDoNotStarveOneThatNeedsTheWholeCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Options{CacheTokens: 300}, false)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		for client := range 3 {
			go func() {
				for collect(ctx, r.Generate, greedy(promptOf(client, 10), 10+client)).err == nil {
					continue
				}
			}()
		}
		time.Sleep(100 * tokenTime)
		if o := r.start(t.Context(), t, greedy(promptOf(5, 290), 10))(); o.err != nil || o.last > 350*tokenTime {
			t.Errorf("%+v", o)
		}
	})
}

func TestAHangUpEndsItsPrefillAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Options{MaxSequences: 1}, false)
		ctx, cancel := context.WithTimeout(t.Context(), 100*tokenTime+tokenTime/2)
		defer cancel()
		abandoned, next := r.start(ctx, t, greedy(promptOf(0, 2000), 100)), r.start(t.Context(), t, greedy(promptOf(1, 5), 1))
		if a, b := abandoned(), next(); !errors.Is(a.err, context.DeadlineExceeded) || b.first != 106*tokenTime {
			t.Errorf("%+v, then %+v", a, b)
		}
	})
}

func TestAStalledReaderGivesUpItsSlotAndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Options{MaxSequences: 1, CacheTokens: 600}, false)
		var other outcome
		text := ""
		err := r.Generate(t.Context(), greedy(promptOf(0, 50), 500), func(u Update) error {
			if text == "" {
				other = collect(t.Context(), r.Generate, greedy(promptOf(1, 500), 90))
			}
			if text += u.Choices[0].Text; u.Choices[0].Tokens > maxUnread {
				t.Errorf("%d tokens piled up", u.Choices[0].Tokens)
			}
			return nil
		})
		if err != nil || text != continuation(promptOf(0, 50), 500) || other.first != (maxUnread+500)*tokenTime {
			t.Errorf("%v, %d tokens; the other: %+v", err, len(text), other)
		}
	})
}

func TestAFailedStepFailsOnlyTheRequestsOfItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Options{}, false)
		failure := errors.New("out of memory")
		r.failNext = failure
		request := greedy(promptOf(0, 5), 5)
		if a, b := r.start(t.Context(), t, request)(), r.start(t.Context(), t, request)(); !errors.Is(a.err, failure) || b.err != nil {
			t.Errorf("%v, then %v", a.err, b.err)
		}
	})
}

func TestNoTokenIsDeliveredFromAChangedFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		changed, at := errors.New("the file changed"), time.Now().Add(7*tokenTime+tokenTime/2)
		r := newRig(t, Options{MaxSequences: 1, Intact: func() error {
			if time.Now().After(at) {
				return changed
			}
			return nil
		}}, false)
		request := greedy(promptOf(0, 5), 50)
		running, waiting := r.start(t.Context(), t, request), r.start(t.Context(), t, request)
		for i, o := range []outcome{running(), waiting(), r.start(t.Context(), t, request)()} {
			if want := []int{3, 0, 0}[i]; !errors.Is(o.err, changed) || len(o.texts[0]) != want {
				t.Errorf("request %d: %+v", i, o)
			}
		}
	})
}

func TestStoppingFailsRequestsInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Options{}, false)
		running := r.start(t.Context(), t, greedy(promptOf(0, 500), 50))
		r.stop()
		if a, b := running(), r.start(t.Context(), t, greedy(promptOf(0, 5), 5))(); infer.CodeOf(a.err) != infer.Unavailable || infer.CodeOf(b.err) != infer.Unavailable {
			t.Errorf("%v, then %v", a.err, b.err)
		}
	})
}

func TestReportsAreFewAndCompleteByTheLastUpdate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sum llm.Report
		reports, mostUsed := 0, 0
		r := newRig(t, Options{Report: func(p llm.Report) {
			p.PromptTokens, p.CachedTokens, p.GeneratedTokens = p.PromptTokens+sum.PromptTokens, p.CachedTokens+sum.CachedTokens, p.GeneratedTokens+sum.GeneratedTokens
			p.FirstTokens, p.Gaps = append(sum.FirstTokens, p.FirstTokens...), append(sum.Gaps, p.Gaps...)
			sum, reports, mostUsed = p, reports+1, max(mostUsed, p.CacheUsed)
		}}, false)
		request := greedy(promptOf(0, 30), 600)
		request.Arrival, request.Whole = time.Now().Add(-time.Second), true
		whole := r.start(t.Context(), t, request)()
		r.start(t.Context(), t, greedy(promptOf(0, 30), 1))()
		if sum.PromptTokens != 60 || sum.CachedTokens != 29 || sum.GeneratedTokens != 601 || sum.Running+sum.Waiting+sum.CacheUsed != 0 ||
			!slices.Equal(sum.FirstTokens, []time.Duration{time.Second + 30*tokenTime, tokenTime}) ||
			!slices.Equal(sum.Gaps, slices.Repeat([]time.Duration{tokenTime}, 599)) || reports > 5 || mostUsed != 530 || whole.updates != 1 {
			t.Errorf("%d updates; %d reports, with at most %d cells, and in sum %+v", whole.updates, reports, mostUsed, sum)
		}
	})
}

func TestEveryRequestGetsItsOwnAnswerWhateverTheLoad(t *testing.T) {
	seeds := uint64(40)
	if testing.Short() {
		seeds = 10
	}
	for seed := range seeds {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			o := Options{MaxSequences: 1 + random.IntN(9), CacheTokens: 40 + random.IntN(400), PrefillChunk: 1 + random.IntN(40)}
			r := newRig(t, o, seed%4 == 0)
			var clients sync.WaitGroup
			for range 20 {
				prompt := slices.Concat(promptOf(random.IntN(3), 1+random.IntN(o.CacheTokens/2)), promptOf(random.Int(), 10)[:random.IntN(10)])
				request := greedy(prompt, 1+random.IntN(min(150, o.CacheTokens-len(prompt))))
				request.Sampling.N = 1 + random.IntN(3)/2*2
				arrival, patience, slow := random.IntN(1000), random.IntN(400), random.IntN(5) == 0
				if random.IntN(4) > 0 {
					patience = 1e7
				}
				clients.Go(func() {
					time.Sleep(time.Duration(arrival) * tokenTime)
					ctx, cancel := context.WithTimeout(t.Context(), time.Duration(patience)*tokenTime)
					defer cancel()
					got := collect(ctx, func(ctx context.Context, request Request, emit func(Update) error) error {
						return r.Generate(ctx, request, func(u Update) error {
							if slow {
								time.Sleep(2000 * tokenTime)
							}
							return emit(u)
						})
					}, request)
					want := continuation(prompt, *request.Sampling.MaxTokens)
					for _, text := range got.texts {
						if text != want && (patience == 1e7 || got.err == nil || !strings.HasPrefix(want, text)) {
							t.Errorf("seed %d: got %q and %v, want %q", seed, text, got.err, want)
						}
					}
				})
			}
			clients.Wait()
			time.Sleep(time.Minute)
			if err := r.do(func() error {
				if s := r.scheduler; s.cache.live+len(s.running)+len(s.waiting) != 0 || r.size > o.CacheTokens {
					t.Errorf("seed %d: %d cells of %d are still live", seed, s.cache.live, r.size)
				}
				return nil
			}); err != nil {
				t.Fatal(err)
			}
		})
	}
}
