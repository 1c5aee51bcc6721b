package httpapi

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"strconv"
	"strings"
	"testing"

	"neso/internal/api/httpapi/codec"
	"neso/internal/infer"
	"neso/internal/tensor"
)

func jsonLengthHeader(length int) string { return fmt.Sprint(codec.HeaderLength, ": ", length) }

func chunked(body string, size int) string {
	var text strings.Builder
	for ; body != ""; body = body[min(size, len(body)):] {
		piece := body[:min(size, len(body))]
		fmt.Fprintf(&text, "%x\r\n%s\r\n", len(piece), piece)
	}
	return text.String() + "0\r\n\r\n"
}

// compressed and decompressed use the standard library, which the server does not.
func compressed(coding, text string) string {
	var buffer bytes.Buffer
	var w io.WriteCloser = gzip.NewWriter(&buffer)
	if coding == "deflate" {
		w = zlib.NewWriter(&buffer)
	}
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return buffer.String()
}

func decompressed(t *testing.T, r reply) string {
	t.Helper()
	var reader io.Reader = strings.NewReader(r.body)
	var err error
	switch r.header.Get("Content-Encoding") {
	case "gzip":
		reader, err = gzip.NewReader(reader)
	case "deflate":
		reader, err = zlib.NewReader(reader)
	}
	if err != nil {
		t.Fatal(err)
	}
	text, err := io.ReadAll(reader)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestRequestsOnOneConnectionShareNothing(t *testing.T) {
	c := start(t, &fake{}, Options{}).dial()
	for range 3 {
		c.send(wire(postInfer, `{"id":"a","parameters":{"p":1,"binary_data_output":true},`+smallBody[1:]))
		c.receive().want(t, 200, `{"id":"a","model_name":"m","model_version":"1","parameters":{"p":1}`)
		c.send(wire(postInfer, `{"outputs":[{"name":"x","parameters":{"binary_data":true}}],"inputs":[{"name":"x"`))
		c.receive().want(t, 400, "model 'm': input 'x': expected")
		c.send(wire("POST /nowhere", smallBody) + wire(postInfer, chunked(smallBody, 7), "Transfer-Encoding: chunked"))
		c.receive().want(t, 404, "no route")
		c.receive().want(t, 200, smallAnswer).wantHeader(t, "Content-Type", jsonType).wantHeader(t, codec.HeaderLength, "")
	}
}

func TestBinaryTensorsArriveAligned(t *testing.T) {
	s := start(t, &fake{infer: func(r *infer.Request) (infer.Response, error) {
		if !r.Inputs[0].Aligned() {
			t.Error("the input is not aligned")
		}
		return echo(r)
	}}, Options{})
	for extra := range 8 {
		// The largest outgrow the first buffer.
		count := 1 + extra*25_000
		data := strings.Repeat("01234567", count)
		text := fmt.Sprintf(`{"parameters":{"binary_data_output":true},"inputs":[{"name":"x","datatype":"INT64","shape":[%d],"parameters":{"binary_data_size":%d}}]}%*s`,
			count, len(data), extra, "")
		for _, r := range []reply{
			s.do(postInfer, text+data, jsonLengthHeader(len(text))),
			s.do(postInfer, compressed("gzip", text+data), jsonLengthHeader(len(text)), "Content-Encoding: gzip", "Accept-Encoding: deflate"),
		} {
			body := decompressed(t, r.wantHeader(t, "Content-Type", binaryType))
			if length, _ := strconv.Atoi(r.header.Get(codec.HeaderLength)); body[length:] != data {
				t.Errorf("%d elements come back as %.200q with %d bytes of JSON", count, body, length)
			}
		}
	}
}

func TestLengthHeader(t *testing.T) {
	s := start(t, &fake{}, Options{})
	s.do(postInfer, "abcd", jsonLengthHeader(0)).want(t, 200, `"shape":[1,2],"parameters":{"binary_data_size":4}}]}abcd`)
	s.do(postInfer, "abc", jsonLengthHeader(0)).want(t, 400, "model 'm': input 'x': expected a multiple of 2 bytes")
	s.do("POST /v2/models/missing/infer", "ab", jsonLengthHeader(0)).want(t, 404, "no model")
	s.do(postInfer, smallBody, jsonLengthHeader(len(smallBody))).want(t, 200, smallAnswer)
	s.do(postInfer, "{}", jsonLengthHeader(3)).want(t, 400, "says 3 bytes of JSON, but the whole body has 2")
	s.do(postInfer, "{}", jsonLengthHeader(-1)).want(t, 400, "got '-1'")
}

func TestOutputsAreReleased(t *testing.T) {
	freed := make(chan struct{}, 1)
	s := start(t, &fake{infer: func(r *infer.Request) (infer.Response, error) {
		block := tensor.NewBlock(tensor.Place{}, func() { freed <- struct{}{} })
		data := tensor.AppendString(nil, map[string]string{"": "text", "bad": "\xff"}[r.ID])
		return infer.Response{Outputs: []tensor.Tensor{{Name: "y", Type: tensor.Bytes, Data: data, Block: block}}}, nil
	}}, Options{})
	s.do(postInfer, `{"inputs":[]}`).want(t, 200, `"shape":[],"data":["text"]`)
	<-freed
	s.do(postInfer, `{"id":"bad","inputs":[]}`).want(t, 400, "model 'm': output 'y': element 0 is not UTF-8")
	<-freed
}

func TestCompressedRequests(t *testing.T) {
	s := start(t, &fake{}, Options{})
	for _, coding := range []string{"gzip", "deflate", "gzip", "deflate"} {
		header, body := "Content-Encoding: "+coding, compressed(coding, smallBody)
		s.do(postInfer, body, header).want(t, 200, smallAnswer)
		s.do(postInfer, body[:len(body)-2], header).want(t, 400, "as Content-Encoding says")
		s.do(postInfer, smallBody, header).want(t, 400, "as Content-Encoding says")
	}
	s.do(postInfer, smallBody, "Content-Encoding: br").want(t, 501, "got 'br'")
}

func TestCompressedResponses(t *testing.T) {
	s := start(t, &fake{}, Options{})
	for accepted, want := range map[string]string{
		"gzip": "gzip", "deflate": "deflate", "deflate, GZIP, br": "gzip", "gzip;q=0.5, deflate ; q=0.8": "deflate", "*": "gzip",
		"*, gzip;q=0": "deflate", "gzip;q=0": "", "br": "", "identity, gzip;q=0.9": "", "gzip;q=x": "", "gzip;q=0.1": "gzip",
	} {
		r := s.do(postInfer, smallBody, "Accept-Encoding: "+accepted)
		if got := r.header.Get("Content-Encoding"); got != want || decompressed(t, r) != smallAnswer {
			t.Errorf("%s: got %q %q, want %q", accepted, got, r.body, want)
		}
	}
}

func TestInputSizeLimit(t *testing.T) {
	const limit, flag = 100_000, "larger than the limit of 100000 bytes; send less at once, or raise --http-max-input-size"
	s := start(t, &fake{}, Options{MaxInputSize: limit})
	// The largest size is more than the sockets' buffers hold, so the client is
	// still sending when the server refuses.
	for size, status := range map[int]int{limit: 200, limit + 1: 400, 16 << 20: 400} {
		body := smallBody + strings.Repeat(" ", size-len(smallBody))
		want := map[int]string{200: smallAnswer, 400: flag}[status]
		s.do(postInfer, body).want(t, status, want)
		s.do(postInfer, chunked(body, 4096), "Transfer-Encoding: chunked").want(t, status, want)
		s.do(postInfer, compressed("gzip", body[:min(size, 1<<20)]), "Content-Encoding: gzip").want(t, status, want)

		c := s.dial()
		c.send(wire(postInfer, "", "Expect: 100-continue", fmt.Sprint("Content-Length: ", size)))
		c.receive().want(t, 100, "")
		c.send(body)
		c.receive().want(t, status, want)
	}
	s.do(postInfer, strings.Repeat("a", limit+2), jsonLengthHeader(0)).want(t, 400, flag)
	s.do("POST /v2/repository/models/m/load", strings.Repeat(" ", limit+1)).want(t, 400, flag)
	zeros := `{"inputs":[{"name":"x","datatype":"INT64","shape":[20000],"data":[0` + strings.Repeat(",0", 19_999) + `]}]}`
	s.do(postInfer, zeros).want(t, 400, flag)
}

func TestBodyCutShort(t *testing.T) {
	c := start(t, &fake{}, Options{}).dial()
	c.send(wire(postInfer, smallBody+strings.Repeat(" ", 10_000), "Content-Length: 50000000"))
	if err := c.CloseWrite(); err != nil {
		t.Fatal(err)
	}
	c.receive().want(t, 400, "expected a body of 50000000 bytes")
}

// BenchmarkRoundTrip measures a small request over loopback, the client included.
func BenchmarkRoundTrip(b *testing.B) {
	c := start(b, &fake{infer: func(r *infer.Request) (infer.Response, error) {
		return infer.Response{Outputs: r.Inputs}, nil
	}}, Options{}).dial()
	request, buffer := []byte(wire(postInfer, smallBody)), make([]byte, 4096)
	b.ReportAllocs()
	for b.Loop() {
		if _, err := c.Write(request); err != nil {
			b.Fatal(err)
		}
		if n, err := c.Read(buffer); err != nil || !bytes.HasSuffix(buffer[:n], []byte("[1,2]}]}")) {
			b.Fatalf("got %s, %v", buffer[:n], err)
		}
	}
}
