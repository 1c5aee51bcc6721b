package tensor

import (
	"math"
	"slices"
	"strings"
	"testing"
)

func TestCheck(t *testing.T) {
	two := AppendString(AppendString(nil, ""), "a\x00é")
	for _, c := range []struct {
		tensor Tensor
		want   string
	}{
		{Tensor{Type: FP32, Data: make([]byte, 4)}, ""},
		{Tensor{Type: Int64, Shape: Shape{3, 0}}, ""},
		{Tensor{Type: Bytes, Shape: Shape{2}, Data: two}, ""},
		{Tensor{Type: FP16, Shape: Shape{2, 3}, Data: make([]byte, 10)}, "expected 12 bytes for FP16 of shape [2,3], got 10"},
		{Tensor{Type: Bytes, Shape: Shape{3}, Data: two}, "expected 3 BYTES elements for shape [3], got 2"},
		{Tensor{Type: Bytes, Shape: Shape{2}, Data: two[:len(two)-1]}, "element 1 is cut short"},
		{Tensor{Type: FP32, Shape: Shape{-1, -1}, Data: make([]byte, 4)}, "negative dimension"},
		{Tensor{Type: FP32, Shape: Shape{1 << 32, 1 << 32}}, "too many elements"},
		{Tensor{Type: FP32, Shape: Shape{0, 1 << 40, 1 << 40}}, "too many elements"},
		{Tensor{Type: 99}, "not one of"},
	} {
		err := c.tensor.Check()
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%v %v: got %v, want %q", c.tensor.Type, c.tensor.Shape, err, c.want)
		}
	}
}

func TestStringsAreLengthPrefixed(t *testing.T) {
	data := AppendString(AppendString(nil, "hi"), "")
	if string(data) != "\x02\x00\x00\x00hi\x00\x00\x00\x00" {
		t.Errorf("got %q", data)
	}
	if got := slices.Collect(Strings(data)); len(got) != 2 || string(got[0]) != "hi" || len(got[1]) != 0 {
		t.Errorf("got %q", got)
	}
}

func TestTheLastReleaseFreesABlock(t *testing.T) {
	freed := 0
	first := Tensor{Data: []byte{1}, Block: NewBlock(Place{Memory: Device, Device: 1}, func() { freed++ })}
	second := first
	second.Retain()
	first.Release()
	first.Release()
	if freed != 0 || second.Place() != (Place{Device, 1}) {
		t.Fatalf("freed %d times while in use, at %v", freed, second.Place())
	}
	if second.Release(); freed != 1 {
		t.Errorf("freed %d times", freed)
	}
}

func TestBF16RoundsToNearestEven(t *testing.T) {
	for bits, want := range map[uint32]uint16{
		0x3f800000: 0x3f80, 0x3f808000: 0x3f80, 0x3f818000: 0x3f82, 0x3f808001: 0x3f81,
		0x7f7fffff: 0x7f80, 0xff800000: 0xff80, 0x7f800001: 0x7fc0,
	} {
		if got := ToBF16(math.Float32frombits(bits)); got != want {
			t.Errorf("%#x: got %#x, want %#x", bits, got, want)
		}
	}
}
