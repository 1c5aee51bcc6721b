package grpcapi

import (
	"bytes"
	"cmp"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/experimental"
)

func TestRepliesAreCompressedAsTheClientAccepts(t *testing.T) {
	data := bytes.Repeat([]byte("tensor"), 10_000)
	for _, level := range []Compression{LowCompression, MediumCompression, HighCompression} {
		seen := replyEncoding{make(chan string, 1)}
		r := start(t, newFakeEngine(), Options{Compression: level}, grpc.WithStatsHandler(seen))
		for _, accepted := range []string{"gzip", "deflate", "gzip"} {
			got, err := r.ModelInfer(r.ctx, echoBytes(data), experimental.AcceptCompressors(accepted))
			check(t, err)
			if name := cmp.Or(receive(t, seen.last), encoding.Identity); name != accepted || !bytes.Equal(got.RawOutputContents[0], data) {
				t.Errorf("%s: got %s, want the input back in %s", level, name, accepted)
			}
		}
	}
}
