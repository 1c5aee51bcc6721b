package httpapi

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/infer"
	"neso/internal/tensor"
)

const (
	postGenerate = "POST /v2/models/m/generate"
	postStream   = "POST /v2/models/m/generate_stream"
)

func token(text string) infer.Response {
	return infer.Response{Outputs: []tensor.Tensor{{Name: "t", Type: tensor.Bytes, Shape: tensor.Shape{1}, Data: tensor.AppendString(nil, text)}}}
}

func flat(text string) string  { return `{"model_name":"m","model_version":"1","t":"` + text + `"}` }
func event(text string) string { return "data: " + flat(text) + "\n\n" }

func TestGenerateOnAPlainModel(t *testing.T) {
	s := start(t, &fake{}, Options{MaxInputSize: 100})
	const body, answer = `{"id":"a","x":[1,2],"parameters":{"seed":3}}`, `{"id":"a","model_name":"m","model_version":"1","seed":3,"x":[1,2]}`
	c := s.dial()
	c.send(wire(postStream, body) + wire(postGenerate, compressed("gzip", body), "Content-Encoding: gzip", "Accept-Encoding: gzip"))
	c.receive().want(t, 200, "data: "+answer+"\n\n").wantHeader(t, "Content-Type", eventStreamType)
	c.receive().want(t, 200, answer).wantHeader(t, "Content-Type", jsonType)
	for _, route := range []string{postGenerate, postStream} {
		s.do(route, `{"x":"1"}`).want(t, 400, "model 'm': input 'x': expected a whole number").wantHeader(t, "Content-Type", jsonType)
		s.do(route, body+strings.Repeat(" ", 100)).want(t, 400, "--http-max-input-size")
		s.do(strings.Replace(route, "/m/", "/missing/", 1), body).want(t, 404, "no model")
	}
}

func TestGenerateOnADecoupledModel(t *testing.T) {
	const notOne, failed = "exactly 1 response", `{"error":"busy"}`
	failure, end := infer.Response{Err: infer.Errorf(infer.Unavailable, "busy")}, infer.Response{}
	for name, c := range map[string]struct {
		responses            []infer.Response // the last is final
		status, streamStatus int
		answer, events       string
	}{
		"none":               {[]infer.Response{end}, 400, 200, notOne, ""},
		"one, final":         {[]infer.Response{token("a")}, 200, 200, flat("a"), event("a")},
		"one, then the flag": {[]infer.Response{token("a"), end}, 200, 200, flat("a"), event("a")},
		"a split character":  {[]infer.Response{token("a\xc3"), token("\xa9"), end}, 400, 200, notOne, event("a") + event("é")},
		"an error first":     {[]infer.Response{failure, token("a")}, 503, 503, failed, "data: " + failed + "\n\n" + event("a")},
		"an error later":     {[]infer.Response{token("a"), failure}, 503, 200, failed, event("a") + "data: " + failed + "\n\n"},
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t, &fake{stream: func(r *infer.Request) {
				for i, response := range c.responses {
					response.Outputs = append([]tensor.Tensor(nil), response.Outputs...)
					response.Final = i == len(c.responses)-1
					r.Sink.Send(response)
				}
			}}, Options{})
			s.do(postGenerate, "{}").want(t, c.status, c.answer)
			client := s.dial()
			client.send(wire(postStream, "{}"))
			status, events := client.openStream()
			if got, err := io.ReadAll(events); err != nil || status != c.streamStatus || string(got) != c.events {
				t.Errorf("got %d %q, %v; want %d %q", status, got, err, c.streamStatus, c.events)
			}
		})
	}
}

func (c *client) openStream() (status int, events io.Reader) {
	c.t.Helper()
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { _ = response.Body.Close() })
	return response.StatusCode, response.Body
}

// paused scripts a model that sends one token, and another once released.
func paused() (f *fake, entered chan context.Context, release chan struct{}) {
	entered, release = make(chan context.Context, 1), make(chan struct{})
	return &fake{stream: func(r *infer.Request) {
		entered <- r.Context
		r.Sink.Send(token("a"))
		select {
		case <-release:
			r.Answer(token("b").Outputs)
		case <-r.Context.Done():
			r.Fail(r.Context.Err())
		}
	}}, entered, release
}

func wantEvent(t *testing.T, events io.Reader, text string) {
	t.Helper()
	got := make([]byte, len(event(text)))
	if _, err := io.ReadFull(events, got); err != nil || string(got) != event(text) {
		t.Fatalf("got %q, %v; want the event of %q", got, err, text)
	}
}

func TestHangUpCancelsAStream(t *testing.T) {
	f, entered, _ := paused()
	c := start(t, f, Options{}).dial()
	c.send(wire(postStream, "{}"))
	_, events := c.openStream()
	wantEvent(t, events, "a")
	_ = c.Close()
	wantCancelled(<-entered, t)
}

func TestAStreamOutlastsAPauseAndADrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, _, release := paused()
		s, socket := serverInMemory(f, Options{})
		_, _ = io.WriteString(socket, wire(postStream, "{}"))
		_, events := (&client{t: t, reader: bufio.NewReader(socket)}).openStream()
		wantEvent(t, events, "a")
		time.Sleep(2 * stallTimeout)
		done := make(chan error, 1)
		go func() { done <- s.Shutdown(t.Context()) }()
		if time.Sleep(time.Second); len(done) > 0 {
			t.Error("Shutdown returned with a stream under way")
		}
		close(release)
		if rest, err := io.ReadAll(events); err != nil || string(rest) != event("b") {
			t.Errorf("got %q, %v", rest, err)
		}
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
}

func TestAStalledReaderHoldsTheModelBackAndTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent, freed atomic.Int64
		cancelled := make(chan time.Time, 1)
		socket := serveInMemory(&fake{stream: func(r *infer.Request) {
			for r.Context.Err() == nil {
				response := token(strings.Repeat("a", 64<<10))
				response.Outputs[0].Block = tensor.NewBlock(tensor.Place{}, func() { freed.Add(1) })
				sent.Add(1)
				r.Sink.Send(response)
			}
			cancelled <- time.Now()
			r.Fail(r.Context.Err())
		}}, Options{})
		begin := time.Now()
		_, _ = io.WriteString(socket, wire(postStream, "{}"))
		// One is being written, and one waits to be taken.
		if synctest.Wait(); sent.Load() != unreadResponses+2 {
			t.Errorf("the model got to %d responses", sent.Load())
		}
		if late := (<-cancelled).Sub(begin) - stallTimeout; late < 0 || late > 2*slowSweep {
			t.Errorf("the request was cancelled %v late", late)
		}
		if synctest.Wait(); freed.Load() != sent.Load() {
			t.Errorf("%d of %d responses were released", freed.Load(), sent.Load())
		}
	})
}
