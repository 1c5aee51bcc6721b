package httpapi

import (
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/infer"
	"neso/internal/overload"
	"neso/internal/tensor"
)

func limited(opts overload.Options) Options {
	return Options{Limits: overload.New(opts, slog.New(slog.DiscardHandler))}
}

// binaryRequest has one UINT8 input, and asks for binary outputs.
func binaryRequest(data, parameters string) string {
	head := fmt.Sprintf(`{"parameters":{%s"binary_data_output":true},"inputs":[{"name":"x","datatype":"UINT8","shape":[%[2]d],"parameters":{"binary_data_size":%[2]d}}]}`, parameters, len(data))
	return wire(postInfer, head+data, jsonLengthHeader(len(head)))
}

func TestSurplusConnectionGetsOnlyHealth(t *testing.T) {
	s := start(t, &fake{}, limited(overload.Options{MaxConnections: 1}))
	seated := s.dial()
	seated.send(wire(postInfer, smallBody))
	seated.receive().want(t, 200, smallAnswer)

	s.do(postInfer, smallBody).want(t, 503, "--max-connections").wantHeader(t, "Retry-After", "1")
	s.do("POST /v1/completions", "{}").want(t, 503, "--max-connections").wantHeader(t, "Retry-After", "1")
	for _, probe := range []string{"GET /v2/health/live", "GET /v2/health/ready", "GET /v2/models/m/ready"} {
		if !s.do(probe, "").want(t, 200, "").closes {
			t.Errorf("%s keeps its connection", probe)
		}
	}
	seated.send(wire(postInfer, smallBody))
	seated.receive().want(t, 200, smallAnswer)
}

func TestFullMemoryBudget(t *testing.T) {
	const budget = 2 << 20
	arrived, proceed := make(chan struct{}), make(chan struct{})
	s := start(t, &fake{infer: func(r *infer.Request) (infer.Response, error) {
		if r.Sequence.Start {
			arrived <- struct{}{}
			<-proceed
		}
		return echo(r)
	}}, limited(overload.Options{MemoryBudget: budget}))
	filler := s.dial()
	filler.send(binaryRequest(strings.Repeat("a", budget), `"sequence_id":1,"sequence_start":true,`))
	<-arrived

	large := strings.Repeat("b", 100<<10)
	for request, status := range map[string]int{
		wire(postInfer, smallBody):               503,
		wire(postGenerate, `{"x":1}`):            503,
		wire("POST /v1/embeddings", `{}`):        503,
		binaryRequest(large, ""):                 503,
		binaryRequest(large, `"sequence_id":1,`): 200,
		wire("GET /v2/health/ready", ""):         200,
		wire("POST /v2/repository/index", "{}"):  200,
	} {
		c := s.dial()
		if c.send(request); status == 200 {
			c.receive().want(t, 200, "")
		} else {
			c.receive().want(t, status, "--request-memory-budget").wantHeader(t, "Retry-After", "1")
		}
	}
	close(proceed)
	filler.receive().want(t, 200, strings.Repeat("a", budget))
	filler.send(wire(postInfer, smallBody))
	filler.receive().want(t, 200, smallAnswer)
}

func TestLargeBodyIsRefusedUnread(t *testing.T) {
	options := limited(overload.Options{MemoryBudget: 1 << 20})
	options.Limits.Charge(1 << 20)
	c := start(t, &fake{}, options).dial()
	c.send(binaryRequest(strings.Repeat("a", 1<<20), "")[:16<<10])
	c.receive().want(t, 503, "--request-memory-budget")
}

func TestSlowSenderMakesWayOnlyWhenMemoryIsShort(t *testing.T) {
	request := binaryRequest(strings.Repeat("a", 2<<20), "")
	for short, want := range map[bool]string{false: "200 OK", true: "408 Request Timeout"} {
		synctest.Test(t, func(t *testing.T) {
			options := limited(overload.Options{MemoryBudget: 1 << 20, ClientTimeout: 4 * time.Second})
			socket := serveInMemory(&fake{}, options)
			go func() {
				_, _ = io.WriteString(socket, request[:len(request)-20])
				for i := len(request) - 20; i < len(request); i++ {
					time.Sleep(time.Second)
					if other := options.Limits.Hold(); short {
						_ = other.Admit(infer.Sequence{})
						other.Release()
					}
					_, _ = io.WriteString(socket, request[i:i+1])
				}
			}()
			got, _ := io.ReadAll(socket)
			time.Sleep(time.Minute)
			if !strings.HasPrefix(string(got), "HTTP/1.1 "+want) || options.Limits.Held() != 0 {
				t.Errorf("got %.200q, want %s, and %d bytes are held", got, want, options.Limits.Held())
			}
		})
	}
}

func TestStalledRequestIsToldWhy(t *testing.T) {
	large, _ := largeJSON()
	for _, sent := range []string{"GET /v2 HT", wire(postInfer, smallBody)[:100], wire("POST /v1/completions", large)[:1<<20], wire(postInfer, large)[:2<<20]} {
		synctest.Test(t, func(t *testing.T) {
			socket := serveInMemory(&fake{}, Options{})
			_, _ = io.WriteString(socket, sent)
			got, _ := io.ReadAll(socket)
			if !strings.HasPrefix(string(got), "HTTP/1.1 408") || !strings.Contains(string(got), "--client-timeout") {
				t.Errorf("%.40q: got %q", sent, got)
			}
			time.Sleep(time.Minute)
		})
	}
}

func TestUnreadReplyLosesItsMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var freed atomic.Int64
		options := limited(overload.Options{ClientTimeout: 4 * time.Second})
		socket := serveInMemory(&fake{infer: func(r *infer.Request) (infer.Response, error) {
			response, err := echo(r)
			response.Outputs[0].Block = tensor.NewBlock(tensor.Place{}, func() { freed.Add(1) })
			return response, err
		}}, options)
		_, _ = io.WriteString(socket, binaryRequest(strings.Repeat("a", 2<<20), ""))
		time.Sleep(3 * time.Second)
		if options.Limits.Held() < 2<<20 || freed.Load() != 0 {
			t.Errorf("within the timeout, %d bytes are held and %d outputs freed", options.Limits.Held(), freed.Load())
		}
		time.Sleep(5 * time.Second)
		synctest.Wait()
		if options.Limits.Held() != 0 || freed.Load() != 1 {
			t.Errorf("after it, %d bytes are held and %d outputs freed", options.Limits.Held(), freed.Load())
		}
	})
}

func TestChunksAreCounted(t *testing.T) {
	s := start(t, &fake{}, Options{})
	inChunks := func(count int) reply {
		return s.do(postInfer, chunked(smallBody+strings.Repeat(" ", count-len(smallBody)), 1), "Transfer-Encoding: chunked")
	}
	inChunks(65_536).want(t, 200, smallAnswer)
	inChunks(70_000).want(t, 400, "more than 65536 chunks")
}

func TestFullQueueSaysWhenToRetry(t *testing.T) {
	s := start(t, &fake{infer: func(*infer.Request) (infer.Response, error) {
		return infer.Response{}, infer.Errorf(infer.Unavailable, "the queue is full")
	}}, Options{})
	s.do(postInfer, smallBody).want(t, 503, "full").wantHeader(t, "Retry-After", "1")
	s.do(postInfer, "{").want(t, 400, "").wantHeader(t, "Retry-After", "")
}
