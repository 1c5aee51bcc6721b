package httpapi

import (
	"fmt"
	"strings"
	"testing"

	"neso/internal/overload"
)

// largeJSON is a request whose text and whose echo are both streamed.
func largeJSON() (body, answer string) {
	const count = 1 << 19
	tensor := fmt.Sprintf(`[{"name":"x","datatype":"INT64","shape":[%d],"data":[%s7]}]}`, count, strings.Repeat("123456789,", count-1))
	return `{"inputs":` + tensor, `{"model_name":"m","model_version":"1","outputs":` + tensor
}

func TestLargeJSONComesBackWhole(t *testing.T) {
	body, answer := largeJSON()
	s := start(t, &fake{}, Options{})
	c := s.dial()
	for _, request := range []string{
		wire(postInfer, body),
		wire(postInfer, body, "Accept-Encoding: gzip"),
		strings.Replace(wire(postInfer, body), "HTTP/1.1", "HTTP/1.0", 1),
	} {
		c.send(request)
		if got := decompressed(t, c.receive().want(t, 200, "").wantHeader(t, "Content-Type", jsonType)); got != answer {
			t.Errorf("%.100q: got %d bytes, want %d", request, len(got), len(answer))
		}
	}
}

func TestLargeBinaryReplyIsCompressed(t *testing.T) {
	data := strings.Repeat("abc", 1<<18)
	c := start(t, &fake{}, Options{}).dial()
	c.send(strings.Replace(binaryRequest(data, ""), "\r\n", "\r\nAccept-Encoding: deflate\r\n", 1))
	r := c.receive().want(t, 200, "").wantHeader(t, "Content-Encoding", "deflate")
	head, found := strings.CutSuffix(decompressed(t, r), data)
	if r.wantHeader(t, "Inference-Header-Content-Length", fmt.Sprint(len(head))); !found {
		t.Error("the tensor did not come back")
	}
}

func TestLargeJSONIsRefusedClearly(t *testing.T) {
	body, _ := largeJSON()
	options := limited(overload.Options{MemoryBudget: 1 << 20})
	s := start(t, &fake{}, options)
	s.do(postInfer, strings.Replace(body, "123456789", "1.5", 1)).want(t, 400, "element 0")

	c := s.dial()
	c.send(wire(postInfer, body)[:3<<20])
	_ = c.CloseWrite()
	c.receive().want(t, 400, "as Content-Length says")

	options.Limits.Charge(1 << 20)
	s.do(postInfer, body).want(t, 503, "--request-memory-budget")
}
