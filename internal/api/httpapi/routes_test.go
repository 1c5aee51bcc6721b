package httpapi

import (
	"context"
	"errors"
	"strings"
	"testing"

	"neso/internal/infer"
)

func TestRoutes(t *testing.T) {
	s := start(t, &fake{}, Options{})
	for _, c := range []struct {
		request, body string
		status        int
		want          string
	}{
		{"GET /v2/health/live", "", 200, ""},
		{"GET /v2/health/ready?probe=1", "", 200, ""},
		{"GET /v2", "", 200, `{"name":"neso","version":"1.0","extensions":["statistics"]}`},
		{"GET /v2/models/m/ready", "", 200, ""},
		{"GET /v2/models/missing/versions/1/ready", "", 404, "no model 'missing'"},
		{"GET /v2/models/m", "", 200, `{"name":"m","versions":["-1"]`},
		{"GET http://localhost/v2/models/m/versions/3", "", 200, `{"name":"m","versions":["3"]`},
		{"GET /v2/models/caf%C3%A9%20a+b%2Fc", "", 200, `"name":"café a+b/c"`},
		{"GET /v2/models/100%", "", 400, "write a percent sign as %25"},
		{"GET /v2/models/m/versions/one", "", 400, "model 'm': invalid model version 'one'"},
		{"GET /v2/models/m/config", "", 200, `"data_type":"TYPE_INT16"`},
		{"GET /v2/models/stats", "", 200, `{"model_stats":[{"name":"","version":"-1"`},
		{"GET /v2/models/stats/versions/2/stats", "", 200, `"name":"stats","version":"2","last_inference":0,"inference_count":5`},
		{"POST /v2/models/m/versions/7/infer", smallBody, 200, `"model_version":"7"`},
		{"POST /v2/repository/index", "", 200, `[{"name":"never"},{"name":"up","version":"1","state":"READY"},{"name":"down","version":"2","state":"UNAVAILABLE","reason":"unloaded"}]`},
		{"POST /v2/repository/index", `{"ready":true}`, 200, `[]`},
		{"POST /v2/repository/index", `{"ready":"yes"}`, 400, `got a JSON string for 'ready'`},
		{"POST /v2/repository/models/m/load", `{"parameters":{"config":{}}}`, 400, "model 'm': load parameter 'config': expected a string"},
		{"POST /v2/repository/models/m/load", `{"parameters":{"file:1/a":"?"}}`, 400, "expected the file in base64"},
		{"POST /v2/repository/models/m/load", `{"parameters":{"cnofig":""}}`, 400, "unknown load parameter 'cnofig'"},
		{"POST /v2/repository/models/m/unload", `{`, 400, "model 'm': expected a body such as"},
		{"GET /v2/systemsharedmemory/status", "", 200, "[]"},
		{"POST /v2/systemsharedmemory/unregister", "", 200, ""},
		{"POST /v2/cudasharedmemory/unregister", "", 200, ""},
		{"POST /v2/cudasharedmemory/region/r/register", "{}", 501, "--allow-client-shm=true"},
		{"GET /v2/models/m/trace/setting", "", 501, "trace"},
		{"POST /v2/logging", "{}", 501, "log settings"},
		{"GET /", "", 404, "no route for '/'"},
		{"POST /v2/models//infer", smallBody, 404, "no route"},
		{"POST /v2/models/m/infer/more", smallBody, 404, "no route"},
	} {
		t.Run(c.request, func(t *testing.T) { s.do(c.request, c.body).want(t, c.status, c.want) })
	}
}

func TestWrongMethod(t *testing.T) {
	s := start(t, &fake{}, Options{})
	s.do("GET /v2/models/m/infer", "").want(t, 405, "use POST").wantHeader(t, "Allow", "POST")
	s.do("DELETE /v2/models/m", "").want(t, 405, "'DELETE'").wantHeader(t, "Allow", "GET, HEAD")
}

func TestNotReady(t *testing.T) {
	s := start(t, &fake{notReady: true}, Options{})
	s.do("GET /v2/health/live", "").want(t, 200, "")
	s.do("GET /v2/health/ready", "").want(t, 400, "not ready")
	s.do("GET /v2/models/m/ready", "").want(t, 400, "model 'm' is not ready")
}

func TestLoadAndUnload(t *testing.T) {
	f := &fake{control: make(chan string, 1)}
	s := start(t, f, Options{})
	for _, c := range []struct {
		path, body string
		status     int
		want       string
	}{
		{"m/load", "", 200, `load m "" map[]`},
		{"missing/load", "{}", 404, `load missing "" map[]`},
		{"m/load", `{"parameters":{"config":"{}","file:1/model.onnx":"AP9h"}}`, 200, `load m "{}" map["1/model.onnx":"\x00\xffa"]`},
		{"m/unload", "", 200, "unload m false"},
		{"m/unload", `{"parameters":{"unload_dependents":true}}`, 200, "unload m true"},
	} {
		if r := s.do("POST /v2/repository/models/"+c.path, c.body); r.status != c.status {
			t.Fatalf("%s %s: got %d %s", c.path, c.body, r.status, r.body)
		}
		if got := <-f.control; got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}

func TestStatusOfErrors(t *testing.T) {
	coded := func(code infer.Code) error { return infer.Errorf(code, "a \"b\"\n\xff") }
	for err, status := range map[error]int{
		coded(infer.InvalidArgument): 400, coded(infer.Unknown): 400, coded(infer.AlreadyExists): 400, context.Canceled: 400,
		coded(infer.NotFound): 404, errors.New("broken"): 500, coded(infer.Unsupported): 501, coded(infer.Unavailable): 503,
		context.DeadlineExceeded: 504,
	} {
		s := start(t, &fake{infer: func(*infer.Request) (infer.Response, error) { return infer.Response{}, err }}, Options{})
		s.do(postInfer, smallBody).want(t, status, `{"error":"`).wantHeader(t, "Content-Type", jsonType)
	}
}

func TestWhatIsNotHTTP(t *testing.T) {
	s := start(t, &fake{}, Options{})
	s.do("GET /v2", "", "Cookie: "+strings.Repeat("a", maxHeaderSize)).want(t, 431, "16384 bytes")
	c := s.dial()
	c.send("hello\r\n\r\n")
	c.receive().want(t, 400, "expected an HTTP/1.1 request")
}
