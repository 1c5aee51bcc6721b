package httpapi

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/infer"
	"neso/internal/llm"
	"neso/internal/pb"
)

const (
	postCompletion = "POST /v1/completions"
	wholeBody      = `{"model":"m","prompt":"p"}`
	streamBody     = `{"model":"m","prompt":"p","stream":true}`
)

func (f *fake) LanguageModels() ([]llm.Listing, error) {
	return []llm.Listing{{Name: "a/b", Version: 1}}, nil
}

func (f *fake) HoldLanguageModel(_ context.Context, model string, _ int64) (llm.Held, error) {
	return heldFake{f}, f.find(model)
}

// A heldFake gives its script's outputs the name of a language model's.
type heldFake struct{ *fake }

func (heldFake) Version() int64      { return 1 }
func (heldFake) Traits() *llm.Traits { return &llm.Traits{} }
func (heldFake) Release()            {}

func (heldFake) Config() *pb.ModelConfig {
	return &pb.ModelConfig{Input: []*pb.ModelInput{{Name: llm.TextInput, DataType: pb.DataType_TYPE_STRING, Dims: []int64{1}}}}
}

func (h heldFake) Submit(r *infer.Request) error {
	next := r.Sink
	r.Sink = infer.SinkFunc(func(response infer.Response) {
		for i := range response.Outputs {
			response.Outputs[i].Name = llm.TextOutput
		}
		next.Send(response)
	})
	return h.fake.Submit(r)
}

func TestEveryErrorUnderV1HasOpenAIsShape(t *testing.T) {
	s := start(t, &fake{}, Options{MaxInputSize: 100})
	const shape = `"type":"invalid_request_error"`
	s.do("GET /v1/models/a%2Fb", "").want(t, 200, `"id":"a/b"`)
	s.do("GET /v1/models/c", "").want(t, 404, `"code":"model_not_found"`)
	s.do("GET /v1", "").want(t, 404, shape)
	s.do("POST /v1/responses", "{}").want(t, 404, shape)
	s.do("GET /v1/completions", "").want(t, 405, shape).wantHeader(t, "Allow", "POST")
	s.do("GET /v1/models", "", "Origin: http://elsewhere.example").want(t, 403, shape)
	s.do(postCompletion, "").want(t, 400, shape)
	s.do(postCompletion, strings.Repeat(" ", 101)).want(t, 400, shape).want(t, 400, "limit")
	s.do(postCompletion, wholeBody, "Content-Encoding: br").want(t, 400, shape)
	s.do("GET /v1x", "").want(t, 404, `{"error":"`)
}

func TestHangUpCancelsACompletion(t *testing.T) {
	for name, request := range map[string]string{
		"whole":     wire(postCompletion, wholeBody),
		"stream":    wire(postCompletion, streamBody),
		"chunked":   wire(postCompletion, fmt.Sprintf("%x\r\n%s\r\n0\r\n\r\n", len(streamBody), streamBody), "Transfer-Encoding: chunked"),
		"pipelined": wire(postCompletion, wholeBody) + "GET /v2",
	} {
		t.Run(name, func(t *testing.T) {
			f, entered, _ := paused()
			c := start(t, f, Options{}).dial()
			c.send(request)
			ctx := <-entered
			if strings.Contains(request, streamBody) {
				c.openStream()
			}
			_ = c.Close()
			wantCancelled(ctx, t)
		})
	}
}

func TestAConnectionServesOnAfterACompletion(t *testing.T) {
	c := start(t, &fake{stream: func(r *infer.Request) { r.Answer(token("a").Outputs) }}, Options{}).dial()
	for range 20 {
		c.send(wire(postCompletion, wholeBody) + wire(postCompletion, streamBody))
		c.receive().want(t, 200, `"text":"a"`)
		c.receive().want(t, 200, "data: [DONE]\n\n").wantHeader(t, "Content-Type", eventStreamType)
		c.send(wire(postInfer, smallBody))
		c.receive().want(t, 200, smallAnswer)
	}
}

func TestACompletionOutlastsAPauseAndADrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, _, release := paused()
		s, socket := serverInMemory(f, Options{})
		_, _ = io.WriteString(socket, wire(postCompletion, streamBody))
		_, events := (&client{t: t, reader: bufio.NewReader(socket)}).openStream()
		time.Sleep(2 * stallTimeout)
		if s.lookout.count() > 0 {
			t.Error("the lookout sweeps")
		}
		done := make(chan error, 1)
		go func() { done <- s.Shutdown(t.Context()) }()
		if time.Sleep(time.Second); len(done) > 0 {
			t.Error("Shutdown returned with a stream under way")
		}
		close(release)
		if rest, err := io.ReadAll(events); err != nil || !strings.Contains(string(rest), `"text":"b"`) {
			t.Errorf("got %q, %v", rest, err)
		}
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
}

func TestACompletionsStalledReaderTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, entered, _ := paused()
		begin := time.Now()
		_, _ = io.WriteString(serveInMemory(f, Options{}), wire(postCompletion, streamBody))
		<-(<-entered).Done()
		if late := time.Since(begin) - stallTimeout; late < 0 || late > 2*slowSweep {
			t.Errorf("the request was cancelled %v late", late)
		}
	})
}
