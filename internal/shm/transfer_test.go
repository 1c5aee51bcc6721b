package shm

import (
	"context"
	"fmt"
	"math"
	"os"
	"strings"
	"sync"
	"testing"

	"neso/internal/infer"
	"neso/internal/shm/shmtest"
	"neso/internal/tensor"
)

func newRequest() *infer.Request {
	return &infer.Request{
		Context: context.Background(),
		Model:   "m",
		Inputs:  []tensor.Tensor{{Name: "x", Type: tensor.FP64}},
		Outputs: []infer.RequestedOutput{{Name: "y"}, {Name: "z"}},
	}
}

var unlimited boundless

type boundless struct{}

func (boundless) Add(int)                    {}
func (boundless) Admit(infer.Sequence) error { return nil }

// A budget has room for so many more bytes.
type budget int

func (b *budget) Add(bytes int) { *b -= budget(bytes) }

func (b *budget) Admit(infer.Sequence) error {
	if *b < 0 {
		return infer.Errorf(infer.Unavailable, "no room")
	}
	return nil
}

func input(offset, size uint64) Span {
	return Span{Region: "r", Offset: offset, Size: size, HasSize: true}
}

func output(index int, offset, size uint64) Span {
	return Span{Output: true, Index: index, Region: "r", Offset: offset, Size: size, HasSize: true}
}

func answer(y, z string) *infer.Response {
	return &infer.Response{Outputs: []tensor.Tensor{{Name: "y", Data: []byte(y)}, {Name: "z", Data: []byte(z)}}}
}

// registered returns a registry in which "r" is all of an object.
func registered(tb testing.TB, content string) (*Registry, shmtest.Object) {
	g, object := newRegistry(tb), shmtest.New(tb, content)
	must(tb, g.RegisterSystem("r", object.Key, 0, uint64(len(content))))
	return g, object
}

func TestOffsetsAddUpAndNeedNoAlignment(t *testing.T) {
	lead := strings.Repeat("-", os.Getpagesize()+1)
	g, object, r := newRegistry(t), shmtest.New(t, lead+"0123456789"), newRequest()
	must(t, g.RegisterSystem("r", object.Key, uint64(len(lead)), 10))
	transfer, err := g.Begin(r, []Span{input(2, 8), output(0, 1, 4)}, unlimited)
	must(t, err)
	if x := r.Inputs[0]; string(x.Data) != "23456789" || !x.Aligned() || transfer.InputBytes() != 8 {
		t.Errorf("got %q, aligned %v", x.Data, x.Aligned())
	}
	response := answer("ab", "cd")
	must(t, transfer.Finish(response, nil))
	object.Want(lead + "0ab3456789")
	if y, z := response.Outputs[0], response.Outputs[1]; y.Data != nil || string(z.Data) != "cd" {
		t.Errorf("the response keeps %q and %q", y.Data, z.Data)
	}
}

func TestTensorsOfManyChunksArriveWhole(t *testing.T) {
	content := strings.Repeat("0123456", 9<<20/7)
	g, object := registered(t, content+"!")
	r, size := newRequest(), uint64(len(content))
	transfer, err := g.Begin(r, []Span{input(0, size), output(0, 1, size)}, unlimited)
	must(t, err)
	must(t, transfer.Finish(answer(string(r.Inputs[0].Data), ""), nil))
	object.Want("0" + content)
}

func TestASpanMustLieInItsRegion(t *testing.T) {
	g, _ := registered(t, "0123456789")
	for _, c := range [][2]uint64{{0, 11}, {10, 1}, {11, 0}, {math.MaxUint64, 2}, {2, math.MaxUint64}, {1 << 63, 1 << 63}} {
		_, err := g.Begin(newRequest(), []Span{output(1, 0, 1), input(c[0], c[1])}, unlimited)
		wantError(t, err, infer.InvalidArgument, "model 'm': input 'x': Invalid offset")
		_, err = g.Begin(newRequest(), []Span{output(0, c[0], c[1])}, unlimited)
		wantError(t, err, infer.InvalidArgument, "model 'm': output 'y': Invalid offset")
	}
	empty, err := g.Begin(newRequest(), []Span{input(10, 0), output(0, 10, 0)}, unlimited)
	must(t, err)
	must(t, empty.Finish(answer("", ""), nil))
}

func TestNothingIsWrittenUnlessAllFits(t *testing.T) {
	g, object := registered(t, "0123456789")
	transfer, err := g.Begin(newRequest(), []Span{output(0, 0, 2), output(1, 2, 2)}, unlimited)
	must(t, err)
	response := answer("ab", "cde")
	wantError(t, transfer.Finish(response, nil), infer.InvalidArgument, "output 'z' (2 bytes) should be at least 3 bytes")
	if object.Want("0123456789"); response.Outputs != nil {
		t.Error("the failed response has outputs")
	}
}

func TestARequestOutlivesWhatItsClientDoes(t *testing.T) {
	g, object := registered(t, "0123456789")
	r := newRequest()
	transfer, err := g.Begin(r, []Span{input(0, 4), output(0, 4, 4)}, unlimited)
	must(t, err)

	_, err = object.WriteAt([]byte("----"), 0)
	must(t, err)
	must(t, os.Remove(object.Name()))
	must(t, g.Unregister(System, "r"))
	successor := shmtest.New(t, "9876543210")
	must(t, g.RegisterSystem("r", successor.Key, 0, 10))

	must(t, transfer.Write(answer(string(r.Inputs[0].Data), "")))
	object.Want("----012389")
	successor.Want("9876543210")
	if transfer.Close(); object.Mapped() {
		t.Error("the object is mapped after its last request")
	}
	wantError(t, transfer.Write(answer("late", "")), infer.Cancelled, "ended")
	transfer.Close()
}

func TestAnInputIsAdmittedBeforeItIsCopied(t *testing.T) {
	g, object := registered(t, "0123456789")
	r, room := newRequest(), budget(7)
	_, err := g.Begin(r, []Span{output(0, 0, 10), input(0, 8)}, &room)
	wantError(t, err, infer.Unavailable, "model 'm': input 'x': no room")
	must(t, g.Unregister(System, "r"))
	if room != -1 || r.Inputs[0].Data != nil || object.Mapped() {
		t.Errorf("room %d, input %q, mapped %v", room, r.Inputs[0].Data, object.Mapped())
	}
}

func TestACancelledRequestWritesNothing(t *testing.T) {
	g, object := registered(t, "0123456789")
	ctx, cancel := context.WithCancel(t.Context())
	r := newRequest()
	r.Context = ctx
	transfer, err := g.Begin(r, []Span{output(0, 0, 4)}, unlimited)
	must(t, err)
	cancel()
	wantError(t, transfer.Finish(answer("late", ""), nil), infer.Cancelled, "ended")
	object.Want("0123456789")
}

func TestATruncatedRegionFailsItsRequests(t *testing.T) {
	const size = 1 << 20
	g, object := registered(t, strings.Repeat("x", size))
	transfer, err := g.Begin(newRequest(), []Span{output(0, 0, size)}, unlimited)
	must(t, err)
	must(t, object.Truncate(size/2))
	wantError(t, transfer.Finish(answer(strings.Repeat("y", size), ""), nil), infer.InvalidArgument, "output 'y': shared memory region 'r' has lost")
	_, err = g.Begin(newRequest(), []Span{input(0, size)}, unlimited)
	wantError(t, err, infer.InvalidArgument, "input 'x': shared memory region 'r' has lost")

	must(t, object.Truncate(size))
	transfer, err = g.Begin(newRequest(), []Span{input(0, size)}, unlimited)
	must(t, transfer.Finish(answer("", ""), err))
}

func TestRequestsRaceWithTruncationAndUnregistering(t *testing.T) {
	const size, rounds = 256 << 10, 300
	g, object := registered(t, strings.Repeat("x", size))
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			for range rounds {
				r := newRequest()
				transfer, err := g.Begin(r, []Span{input(0, size), output(0, 0, size)}, unlimited)
				err = transfer.Finish(&infer.Response{Outputs: []tensor.Tensor{{Name: "y", Data: r.Inputs[0].Data}}}, err)
				if err != nil && infer.CodeOf(err) != infer.NotFound && !strings.Contains(err.Error(), "has lost") {
					t.Error(err)
				}
			}
		})
	}
	for range rounds {
		must(t, object.Truncate(0))
		must(t, object.Truncate(size))
		must(t, g.Unregister(System, "r"))
		must(t, g.RegisterSystem("r", object.Key, 0, size))
	}
	all.Wait()
}

func BenchmarkCopyIn(b *testing.B) {
	for _, size := range []int{64, 600 << 10, 60 << 20} {
		g, object := registered(b, strings.Repeat("x", size))
		r, spans, buffer := newRequest(), []Span{input(0, uint64(size))}, make([]byte, size)
		b.Run(fmt.Sprint("mapping/", size), func(b *testing.B) {
			for b.SetBytes(int64(size)); b.Loop(); {
				transfer, err := g.Begin(r, spans, unlimited)
				must(b, err)
				transfer.Close()
			}
		})
		// The other way that cannot fault.
		b.Run(fmt.Sprint("pread/", size), func(b *testing.B) {
			for b.SetBytes(int64(size)); b.Loop(); {
				_, err := object.ReadAt(buffer, 0)
				must(b, err)
			}
		})
	}
}
