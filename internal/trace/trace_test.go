package trace

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/infer"
	"neso/internal/tensor"
)

type rig struct {
	*Tracer
	t   *testing.T
	dir string
	log *strings.Builder
}

func newRig(t *testing.T, settings Settings) *rig {
	r := &rig{t: t, dir: t.TempDir(), log: new(strings.Builder)}
	var err error
	r.Tracer, err = New(Config{Mode: ModeTriton, Settings: settings, File: filepath.Join(r.dir, "t")}, slog.New(slog.NewTextHandler(r.log, nil)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.written() })
	return r
}

// serve takes a request through as the protocols and the engine do.
func (r *rig) serve(model, id string, inputs ...tensor.Tensor) {
	if c := r.Begin(Arrival{Protocol: HTTP, Model: model}); c != nil {
		request := &infer.Request{Model: model, ID: id, Inputs: inputs, Received: time.Now(), Rows: 1}
		request.Step = c.Follow(request, false)
		infer.NewBatch([]*infer.Request{request})
		request.Step.End(request, nil)
		c.End()
	}
}

func (r *rig) entries(name string) (entries []entry) {
	text, err := os.ReadFile(filepath.Join(r.dir, name))
	if err := errors.Join(err, json.Unmarshal(text, &entries)); err != nil {
		r.t.Fatalf("%s: %v", name, err)
	}
	return entries
}

// written closes the tracer, and returns the ids of the requests in each file.
func (r *rig) written() map[string]string {
	if err := r.Close(context.WithoutCancel(r.t.Context())); err != nil {
		r.t.Error(err)
	}
	ids := map[string]string{}
	found, _ := os.ReadDir(r.dir)
	for _, file := range found {
		for _, e := range r.entries(file.Name()) {
			ids[file.Name()] += e.RequestID
		}
	}
	return ids
}

func TestWhichRequestsGoToWhichFile(t *testing.T) {
	for _, c := range []struct {
		settings Settings
		want     map[string]string
	}{
		{Settings{Off, 1, Unlimited, 0}, map[string]string{}},
		{Settings{Timestamps, 3, Unlimited, 0}, map[string]string{"t": "cf"}},
		{Settings{Timestamps, 1, Unlimited, 3}, map[string]string{"t.0": "abc", "t.1": "def", "t.2": "g"}},
		{Settings{Timestamps, 2, 2, 0}, map[string]string{"t.0": "bd"}},
		{Settings{Timestamps, 1, 3, 2}, map[string]string{"t.0": "ab", "t.1": "c"}},
		{Settings{Timestamps, 2, 9, 0}, map[string]string{"t": "bdf"}},
	} {
		r := newRig(t, c.settings)
		for _, id := range "abcdefg" {
			r.serve("m", string(id))
		}
		if got := r.written(); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%+v wrote %v, want %v", c.settings, got, c.want)
		}
	}
}

func TestAModelsSettingsAreItsOwnUntilCleared(t *testing.T) {
	r := newRig(t, Settings{Off, 1, Unlimited, 0})
	update := func(level ...string) {
		if err := r.Update("m", map[string][]string{LevelKey: level}); err != nil || r.On() != (level != nil) {
			t.Fatalf("error %v, on %v", err, r.On())
		}
	}
	update("TIMESTAMPS")
	r.serve("m", "a")
	r.serve("other", "b")
	update()
	r.serve("m", "c")
	if got := r.written(); got["t"] != "a" {
		t.Errorf("wrote %v, want only a", got)
	}
}

func TestTimesAndTheFileBeforeTheExit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, Settings{Timestamps, 1, Unlimited, 0})
		began := time.Now()
		tick := func() time.Time {
			time.Sleep(time.Millisecond)
			return time.Now()
		}
		c := r.Begin(Arrival{Protocol: GRPC}) // sampled at its first request
		request := &infer.Request{Model: "m", Rows: 2, Received: tick(), Queued: tick()}
		request.Step = c.Follow(request, false)
		tick()
		b := infer.NewBatch([]*infer.Request{{Rows: 3}, request})
		b.ComputeStart, b.ComputeEnd = tick(), tick()
		tick()
		request.Step.End(request, errors.New("it failed"))
		tick()
		c.End()
		c.End()
		if late := request.Step.Follow(request, false); late != nil {
			t.Error("a complete trace took another step")
		}
		synctest.Wait()

		entries, got := r.entries("t"), map[string]int64{}
		for _, e := range entries[1:] {
			got[e.Timestamps[0].Name] = (e.Timestamps[0].NS - began.UnixNano()) / 1e6
		}
		want := map[string]int64{
			"GRPC_WAITREAD_START": 0, "GRPC_WAITREAD_END": 1, "REQUEST_START": 1, "QUEUE_START": 2, "COMPUTE_START": 3, "COMPUTE_INPUT_END": 4,
			"COMPUTE_OUTPUT_START": 5, "COMPUTE_END": 6, "INFER_RESPONSE_COMPLETE": 6, "REQUEST_END": 6, "GRPC_SEND_START": 6, "GRPC_SEND_END": 7,
		}
		if !reflect.DeepEqual(got, want) || len(entries) != 1+len(want) || entries[0].BatchSize != 5 || entries[0].Error != "it failed" {
			t.Errorf("got %+v with times %v, want %v", entries[0], got, want)
		}
	})
}

func TestTensorsAreText(t *testing.T) {
	r := newRig(t, Settings{Tensors, 1, Unlimited, 0})
	r.serve("m", "",
		tensor.Tensor{Name: "a", Type: tensor.Int8, Shape: tensor.Shape{1, 2}, Data: []byte{0xff, 2}},
		tensor.Tensor{Name: "b", Type: tensor.FP16, Shape: tensor.Shape{1}, Data: []byte{0, 0x3e}},
		tensor.Tensor{Name: "c", Type: tensor.FP32, Shape: tensor.Shape{0}},
		tensor.Tensor{Name: "d", Type: tensor.Bytes, Shape: tensor.Shape{2}, Data: tensor.AppendString(tensor.AppendString(nil, "x\"\xff"), "")})
	r.written()
	var got []tensorEntry
	for _, e := range r.entries("t")[1:] {
		got = append(got, *e.Tensor)
	}
	want := []tensorEntry{{"a", "-1,2", "1,2", "INT8"}, {"b", "1.5", "1", "FP16"}, {"c", "", "0", "FP32"}, {"d", `"x\"\xff",""`, "2", "BYTES"}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestNoTraceIsLostWhileSettingsChange(t *testing.T) {
	r := newRig(t, Settings{Timestamps, 1, Unlimited, 7})
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for range 10 {
				r.serve("m", "x")
				_ = r.Update("", map[string][]string{rateKey: {"1"}})
			}
		})
	}
	callers.Wait()
	total := 0
	for _, ids := range r.written() {
		total += len(ids)
	}
	if total != 40 {
		t.Errorf("the files have %d traces, want 40", total)
	}
}

func TestAFileThatCannotBeWrittenCostsOneWarning(t *testing.T) {
	r := newRig(t, Settings{Timestamps, 1, Unlimited, 0})
	if err := os.Remove(r.dir); err != nil {
		t.Fatal(err)
	}
	r.serve("m", "a")
	r.serve("m", "b")
	if r.written(); strings.Count(r.log.String(), "cannot be written") != 1 {
		t.Errorf("logged %q", r.log)
	}
}

func FuzzUpdate(f *testing.F) {
	for _, key := range []string{LevelKey, rateKey, countKey, frequencyKey, fileKey, modeKey, "other"} {
		f.Add("m", key, "2")
		f.Add("", key, "OFF,TENSORS")
	}
	f.Fuzz(func(t *testing.T, model, key, values string) {
		tracer, _ := New(Config{Mode: ModeTriton, Settings: Settings{Timestamps, 1, 5, 0}, File: "unused"}, nil)
		defer tracer.Close(t.Context())
		before := tracer.Describe(model)
		err := tracer.Update(model, map[string][]string{countKey: {"4"}, key: strings.Split(values, ",")})
		after := tracer.Describe(model)
		if err != nil && !reflect.DeepEqual(before, after) {
			t.Errorf("%v, and yet %v became %v", err, before, after)
		}
		if delete(after, fileKey); tracer.Update(model, after) != nil {
			t.Errorf("its own settings %v were refused", after)
		}
	})
}
