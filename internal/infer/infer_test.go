package infer

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestSetParameter(t *testing.T) {
	var r Request
	for _, p := range (Parameters{
		{"sequence_id", int64(7)}, {"sequence_start", true}, {"priority", uint64(2)}, {"timeout", int64(1500)}, {"style", "terse"},
	}) {
		if err := r.SetParameter(p.Key, p.Value); err != nil {
			t.Fatal(err)
		}
	}
	want := Request{
		Sequence: Sequence{ID: uint64(7), Start: true}, Priority: 2, Timeout: 1500 * time.Microsecond,
		Parameters: Parameters{{"style", "terse"}},
	}
	if diff := cmp.Diff(want, r); diff != "" {
		t.Error(diff)
	}

	for _, p := range (Parameters{
		{"sequence_id", strings.Repeat("x", 129)},
		{"sequence_id", 1.5},
		{"sequence_end", "yes"},
		{"priority", int64(-1)},
		{"timeout", true},
		{"triton_anything", true},
	}) {
		if err := r.SetParameter(p.Key, p.Value); err == nil || CodeOf(err) != InvalidArgument || !strings.Contains(err.Error(), p.Key) {
			t.Errorf("%v: got %v", p, err)
		}
	}
}

func TestTheLongestTimeoutDoesNotOverflow(t *testing.T) {
	if now := time.Now(); !now.Add(Microseconds(math.MaxUint64)).After(now.AddDate(100, 0, 0)) {
		t.Error("it is not in the far future")
	}
}

func TestCodeOf(t *testing.T) {
	for want, err := range map[Code]error{
		Internal:         errors.New("plain"),
		NotFound:         fmt.Errorf("wrapped: %w", Errorf(NotFound, "inner")),
		Unavailable:      Errorf(Unavailable, "outer: %w", Errorf(NotFound, "inner")),
		Cancelled:        fmt.Errorf("wrapped: %w", context.Canceled),
		DeadlineExceeded: context.DeadlineExceeded,
	} {
		if got := CodeOf(err); got != want {
			t.Errorf("%v: got %d, want %d", err, got, want)
		}
	}
}

func TestQuoteKeepsTextOnOneShortLine(t *testing.T) {
	if got, want := Quote("é\n\x1b[0m\xff"), `'é\n\x1b[0m\xff'`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if got, want := Quote("a"+strings.Repeat("é", 500)), "'a"+strings.Repeat("é", 99)+"...'"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
