package trial

import (
	"maps"
	"slices"
	"testing"
)

// What is learnt from a log does not depend on how it is cut.
func FuzzServerLog(f *testing.F) {
	f.Add(`{"msg": "listening", "protocol": "http", "address": "127.0.0.1:1"}`+"\n"+`{"msg": "serving"}`+"\n"+`{"msg": "serving", "model": 1}`+"\n", uint8(3))
	f.Add(`{"msg": "began on unpacked weights", "model": "m"}`+"\n"+`{"msg": "exiting", "error": "no"}`+"\npanic: x\n\n", uint8(0))
	f.Fuzz(func(t *testing.T, text string, size uint8) {
		whole, cut := newServerLog(), newServerLog()
		_, _ = whole.Write([]byte(text))
		for piece := range slices.Chunk([]byte(text), 1+int(size)) {
			_, _ = cut.Write(piece)
		}
		if whole.isServing != cut.isServing || whole.fatal != cut.fatal || whole.stray != cut.stray ||
			!maps.Equal(whole.addresses, cut.addresses) || !maps.Equal(whole.unpacked, cut.unpacked) {
			t.Errorf("whole %+v, in pieces %+v", whole, cut)
		}
	})
}
