package overload

import (
	"bytes"
	"errors"
	"flag"
	"io"
	"log/slog"
	"math"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"neso/internal/infer"
)

func init() { _ = flag.Set("rapid.seed", "1") } // the command line can still override it

func quiet(opts Options) *Limits { return New(opts, slog.New(slog.DiscardHandler)) }

var (
	starting   = infer.Sequence{ID: "s", Start: true}
	continuing = infer.Sequence{ID: "s"}
)

func admit(l *Limits, size int, sequence infer.Sequence) (*Hold, error) {
	h := l.Hold()
	h.Add(size)
	return &h, h.Admit(sequence)
}

func TestSequencesInProgressHaveAReserve(t *testing.T) {
	const budget = 4 << 20
	l := quiet(Options{MemoryBudget: budget})
	for i, step := range []struct {
		size     int
		sequence infer.Sequence
		admitted bool
	}{
		{budget, starting, true}, // none is too large by itself
		{1, infer.Sequence{}, false},
		{1, starting, false},
		{budget / 4, continuing, true},
		{1, continuing, false},
	} {
		h, err := admit(l, step.size, step.sequence)
		if (err == nil) != step.admitted || err != nil && (!IsRefusal(err) || !strings.Contains(err.Error(), "--request-memory-budget")) {
			t.Errorf("step %d: got %v", i, err)
		}
		if err != nil {
			h.Release()
		}
	}
}

func TestClaimedSizeTakesNoMemory(t *testing.T) {
	l := quiet(Options{})
	h := l.Hold()
	if buffer, err := h.Extend(nil, 1<<30, true); err != nil || cap(buffer) > Small || l.Held() > 2*Small {
		t.Errorf("got room for %d bytes, with %d held: %v", cap(buffer), l.Held(), err)
	}
}

func TestBodiesSurviveExtensionAndAreCounted(t *testing.T) {
	l := quiet(Options{})
	rapid.Check(t, func(t *rapid.T) {
		h, exact := l.Hold(), rapid.Bool().Draw(t, "exact")
		var got, want [][]byte
		total := 0
		for i, size := range rapid.SliceOfN(rapid.IntRange(1, Earnest+Small), 1, 2).Draw(t, "sizes") {
			body := bytes.Repeat([]byte{byte(i), 7, 9}, size)[:size]
			var buffer []byte
			for len(buffer) < size {
				var err error
				if buffer, err = h.Extend(buffer, size, exact); err != nil {
					t.Fatal(err)
				}
				buffer = buffer[:len(buffer)+copy(buffer[len(buffer):cap(buffer)], body[len(buffer):])]
			}
			got, want, total = append(got, buffer), append(want, body), total+size
		}
		if held := l.Held(); !bytes.Equal(bytes.Join(got, nil), bytes.Join(want, nil)) || held < int64(total) || held > int64(total+overhead+grain) {
			t.Fatalf("the bodies changed, or %d bytes are held for %d", held, total)
		}
		if h.Release(); l.Held() != 0 {
			t.Fatalf("%d bytes are held after the release", l.Held())
		}
	})
}

func TestUnusedBuffersAreLetGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &bufferPool{most: 1 << 30}
		p.put(make([]byte, 1<<20))
		p.put(make([]byte, 1<<20))
		time.Sleep(keepFor + time.Millisecond)
		if p.take(1<<20-100) == nil {
			t.Error("a buffer was not kept")
		}
		time.Sleep(keepFor)
		if p.take(1<<20) != nil {
			t.Error("a buffer was kept for good")
		}
	})
}

func TestRefusalsDoNotFloodTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		l := New(Options{}, slog.New(slog.NewTextHandler(&log, nil)))
		for range 101 {
			_ = l.RefuseConnection()
			time.Sleep(logInterval / 100)
		}
		if got := log.String(); strings.Count(got, "\n") != 2 || !strings.HasSuffix(got, "flag=--max-connections total=101\n") {
			t.Errorf("the log is:\n%s", got)
		}
	})
}

func TestConnectionsFitTheDescriptorLimit(t *testing.T) {
	var log strings.Builder
	l := New(Options{MaxConnections: math.MaxInt32}, slog.New(slog.NewTextHandler(&log, nil)))
	if l.MaxConnections+3*l.lobbySize >= descriptorLimit() || !strings.Contains(log.String(), "ulimit -n") {
		t.Errorf("the limit is %d of %d descriptors, and the log says %q", l.MaxConnections, descriptorLimit(), log.String())
	}
}

func TestSurplusConnections(t *testing.T) {
	l := quiet(Options{MaxConnections: 1})
	l.lobbySize = 1
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	listener := l.Listen(socket)
	connect := func(wantSurplus bool) (near, far net.Conn) {
		t.Helper()
		near, dialErr := net.Dial("tcp", socket.Addr().String())
		far, err := listener.Accept()
		if err := errors.Join(dialErr, err); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _, _ = near.Close(), far.Close() })
		if Surplus(far.LocalAddr()) != wantSurplus {
			t.Fatalf("surplus is not %v", wantSurplus)
		}
		return near, far
	}
	_, seated := connect(false)
	_, silent := connect(true)
	connect(true)
	if _, err := io.WriteString(silent, "x"); !errors.Is(err, net.ErrClosed) || !l.Crowded() {
		t.Errorf("the oldest surplus connection did not make way: %v", err)
	}
	l.Drop(seated.LocalAddr(), seated.RemoteAddr())
	connect(false)
}
