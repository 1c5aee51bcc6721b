package openai

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/infer"
	"neso/internal/llm"
	"neso/internal/tensor"
)

const streamed = `{"model":"m","stream":true,` + hello + "}"

func TestALongListRunsInAWindow(t *testing.T) {
	const count = 3 * mostRunning
	prompts := make([]string, count)
	for i := range prompts {
		prompts[i] = fmt.Sprintf(`"%d"`, i)
	}
	for _, c := range []struct {
		queue       int
		refusesLate bool
		want        time.Duration
	}{{0, false, 3 * time.Second}, {4, false, count / 4 * time.Second}, {4, true, count / 4 * time.Second}} {
		synctest.Test(t, func(t *testing.T) {
			f := newFake(t, fullConfig, func(r *infer.Request) {
				time.Sleep(time.Second)
				r.Answer(says(textOf(r, llm.TextInput)))
			})
			f.queue, f.refusesLate = c.queue, c.refusesLate
			begin := time.Now()
			_, body := f.call(f.Complete, `"prompt":[`+strings.Join(prompts, ",")+"]")
			equal(t, time.Since(begin), c.want)
			for i := range count {
				equal(t, at(body, "choices", i, "text"), fmt.Sprint(i))
			}
		})
	}
}

func TestAQueueThatOthersFillIsReported(t *testing.T) {
	f := newFake(t, fullConfig, nil)
	f.queue = -1
	for _, f.refusesLate = range []bool{false, true} {
		f.wantError(f.Complete, `"prompt":["a","b"],"stream":true`, "503 <nil> queue_full", "queue")
	}
}

func TestOneFailureCancelsTheOtherPrompts(t *testing.T) {
	f := newFake(t, fullConfig, func(r *infer.Request) {
		if textOf(r, llm.TextInput) != "bad" {
			<-r.Context.Done()
		}
		r.Fail(infer.Invalidf("%s", textOf(r, llm.TextInput)))
	})
	f.wantError(f.Complete, `"prompt":["a","bad","c"]`, "400 <nil> <nil>", "bad")
}

func TestACancelledAnswerIsNotPassedOffAsWhole(t *testing.T) {
	ctx, hangUp := context.WithCancel(t.Context())
	f := newFake(t, fullConfig, func(r *infer.Request) {
		hangUp()
		<-r.Context.Done()
		r.Answer(says("half"))
	})
	if reply, err := f.Chat(ctx, []byte(`{"model":"m",`+hello+"}")); infer.CodeOf(err) != infer.Cancelled {
		t.Errorf("got %s, %v", reply.Body, err)
	}
}

func TestAStalledReaderHoldsTheModelBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent, freed atomic.Int64
		f := newFake(t, fullConfig, func(r *infer.Request) {
			for r.Context.Err() == nil {
				response := says("a")
				response[0].Block = tensor.NewBlock(tensor.Place{}, func() { freed.Add(1) })
				sent.Add(1)
				r.Sink.Send(infer.Response{Outputs: response})
			}
			r.Fail(r.Context.Err())
		})
		reply, err := f.Chat(t.Context(), []byte(streamed))
		if err != nil {
			t.Fatal(err)
		}
		// One has become the first events, and one waits to be taken.
		synctest.Wait()
		equal(t, sent.Load(), int64(unreadResponses+2))
		equal(t, f.holds, 0)
		_ = reply.Events.Close()
		equal(t, freed.Load(), sent.Load())
	})
}

func TestATokenAllocatesNothing(t *testing.T) {
	submitted := make(chan *infer.Request, 1)
	token := append(says("word"), texts(llm.FinishReason, llm.Unfinished), counts(llm.NumOutputTokens, 1), counts(llm.NumInputTokens, 1))
	f := newFake(t, fullConfig, func(r *infer.Request) {
		r.Sink.Send(infer.Response{Outputs: says("")})
		submitted <- r
	})
	reply, err := f.Chat(t.Context(), []byte(streamed))
	if err != nil {
		t.Fatal(err)
	}
	r, buffer, response := <-submitted, make([]byte, 4096), make(outputs, len(token))
	allocations := testing.AllocsPerRun(100, func() {
		copy(response, token)
		r.Sink.Send(infer.Response{Outputs: response})
		_, _ = reply.Events.Read(buffer)
	})
	r.Answer(nil)
	_ = reply.Events.Close()
	equal(t, allocations, 0.0)
}
