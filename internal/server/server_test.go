package server

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"neso/internal/infer"
	"neso/internal/lifecycle"
)

func TestTable(t *testing.T) {
	got := table([]lifecycle.Status{
		{Name: "ranker", Version: 12, State: "READY"},
		{Name: "naïve", Version: infer.Latest, State: "UNAVAILABLE", Reason: "line 2: no such field\r\n  dimz: [1]\n"},
		{Name: "a\nb", Version: 1, State: "UNAVAILABLE", Reason: "it's \x1b[2J"},
	})
	want := `
  MODEL   VERSION  STATE        REASON
  ranker  12       READY
  naïve   -        UNAVAILABLE  line 2: no such field
                                  dimz: [1]
  a\nb    1        UNAVAILABLE  it's \x1b[2J

`
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestATakenPortIsSharedOnlyByAgreement(t *testing.T) {
	e := endpoint{Endpoint{Host: "127.0.0.1", ReusePort: true}, GRPC}
	first, err := e.listen(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer first.Close()
	e.Port = first.Addr().(*net.TCPAddr).Port
	second, err := e.listen(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer second.Close()

	e.ReusePort = false
	err = probe(t.Context(), []endpoint{e})
	if err == nil || !strings.Contains(err.Error(), "the port is in use; stop what uses it, or choose another with --grpc-port") {
		t.Errorf("got %v, want the flag to change", err)
	}
}

func TestAwaitGivesUpOnWorkThatIgnoresItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		stuck := make(chan error)
		defer close(stuck)
		start := time.Now()
		err := await(ctx, func(context.Context) error { return <-stuck })
		if took := time.Since(start); !errors.Is(err, context.DeadlineExceeded) || took != time.Minute+windDown {
			t.Errorf("got %v after %v", err, took)
		}
	})
}
