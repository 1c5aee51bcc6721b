package httpapi

import (
	"reflect"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"neso/internal/api"
	"neso/internal/infer"
)

const sampleHeaders = "b: 1\r\nA:  x:y \r\n folded: 2\r\nb: 3\xff\r\nPriority: u=1\r\nsequence_id: 5\r\nTriton_x: 1\r\ntimeout: 1\r\nbinary_data_output: 1\r\n\r\n"

func TestForwardedHeadersKeepTheirCaseAndSetNothingReserved(t *testing.T) {
	got := api.ForwardedHeaders(fields(sampleHeaders), regexp.MustCompile(""), nil)
	if want := (infer.Parameters{{Key: "A", Value: "x:y"}, {Key: "b", Value: "3\uFFFD"}}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func FuzzForwardedHeaders(f *testing.F) {
	f.Add(sampleHeaders)
	all := regexp.MustCompile("")
	f.Fuzz(func(t *testing.T, block string) {
		for _, header := range api.ForwardedHeaders(fields(block), all, nil) {
			var r infer.Request
			text, _ := header.Value.(string)
			if r.SetParameter(header.Key, text) != nil || len(r.Parameters) != 1 || strings.Contains(text, "\n") || !utf8.ValidString(header.Key+text) {
				t.Errorf("%q is no plain parameter", header)
			}
		}
	})
}
