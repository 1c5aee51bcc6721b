package httpapi

import (
	"context"
	"io"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/infer"
)

// Push takes the archive's size for the next version. The model "slow" takes long to load.
func (f *fake) Push(ctx context.Context, model string, version int64, archive io.Reader) (int64, error) {
	if err := f.find(model); err != nil {
		return 0, err
	}
	size, err := io.Copy(io.Discard, archive)
	if model == "slow" {
		time.Sleep(10 * stallTimeout)
		err = ctx.Err()
	}
	if version == infer.Latest {
		version = size
	}
	return version, err
}

func (f *fake) Rollback(_ context.Context, model string, version int64) (int64, error) {
	if version == infer.Latest {
		version = 41
	}
	return version, f.find(model)
}

func TestPushAndRollback(t *testing.T) {
	s := start(t, &fake{}, Options{})
	for _, c := range []struct {
		path, body string
		status     int
		want       string
	}{
		{"a%20b/push", "abc", 200, `{"name":"a b","version":"3"}`},
		{"m/push?version=0", "abc", 200, `"version":"0"`},
		{"m/push?version=new", "", 400, "model 'm': invalid model version 'new'"},
		{"m/push?version=", "", 400, "?version=N"},
		{"m/push?verison=2", "", 400, "?version=N"},
		{"m/push?version=2&version=3", "", 400, "?version=N"},
		{"m/rollback", "", 200, `{"name":"m","version":"41"}`},
		{"m/rollback", `{"version":0}`, 200, `"version":"0"`},
		{"m/rollback", `{"version":"7"}`, 200, `"version":"7"`},
		{"m/rollback", `{"version":1.5}`, 400, "invalid model version"},
		{"m/rollback", `{"to":7}`, 400, "got the key 'to'"},
		{"m/rollback?version=7", "", 400, "got the query"},
		{"missing/rollback", "", 404, "no model"},
	} {
		s.do("POST /v2/repository/models/"+c.path, c.body).want(t, c.status, c.want)
	}
	s.do("POST /v2/repository/models/m/push", chunked("abcde", 2), "Transfer-Encoding: chunked").want(t, 200, `"version":"5"`)
	s.do("POST /v2/repository/models/m/push", "zz\r\n", "Transfer-Encoding: chunked").want(t, 400, "cannot read")
	s.do("POST /v2/repository/models/m/push", "", "Content-Encoding: gzip").want(t, 501, "plain tar")
}

func TestPushIsStreamedWithNoLimit(t *testing.T) {
	c := start(t, &fake{}, Options{MaxInputSize: 1 << 10}).dial()
	piece := make([]byte, 1<<20)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	c.send(wire("POST /v2/repository/models/m/push", "", "Content-Length: 67108864"))
	for range 64 {
		if _, err := c.Write(piece); err != nil {
			t.Fatal(err)
		}
	}
	c.receive().want(t, 200, `"version":"67108864"`)
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 4<<20 {
		t.Errorf("a push of 64 MiB allocated %d bytes", allocated)
	}
}

func TestRefusedPushIsHeardBeforeOrAfterSending(t *testing.T) {
	s := start(t, &fake{}, Options{})
	c := s.dial()
	c.send(wire("POST /v2/repository/models/missing/push", strings.Repeat("x", 1<<14), "Content-Length: 1000000000000"))
	c.receive().want(t, 404, "no model")
	s.do("POST /v2/repository/models/missing/push", strings.Repeat("x", 16<<20)).want(t, 404, "no model")
}

func TestLoadingAPushIsNoStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		socket := serveInMemory(&fake{}, Options{})
		if _, err := io.WriteString(socket, wire("POST /v2/repository/models/slow/push", "abc")); err != nil {
			t.Fatal(err)
		}
		if got, _ := io.ReadAll(socket); !strings.HasSuffix(string(got), `"version":"3"}`) {
			t.Errorf("got %q", got)
		}
	})
}
