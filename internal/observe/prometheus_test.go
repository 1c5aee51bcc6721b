package observe

import (
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"strings"
	"testing"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"

	"neso/internal/llm"
)

// A scrape is written in parts, which a scraper must be able to read as one page.
func TestScrapeIsOnePageInEveryForm(t *testing.T) {
	m := Metrics{Latencies: LatencyOptions{Summaries: true, Histograms: true}}
	succeed(m.Track(Model{Name: "plain", Version: 1}), 4, ms)
	m.Track(Model{Name: "talker", Version: 1, Cached: true, LastReports: func() []llm.Report { return nil }})
	handler := m.Handler(ScrapeOptions{})

	for _, kind := range []expfmt.FormatType{expfmt.TypeTextPlain, expfmt.TypeProtoDelim} {
		for _, encoding := range []string{"", "gzip"} {
			request, reply := httptest.NewRequest(http.MethodGet, "/metrics", nil), httptest.NewRecorder()
			request.Header = http.Header{"Accept": {string(expfmt.NewFormat(kind))}, "Accept-Encoding": {encoding}}
			handler.ServeHTTP(reply, request)
			header := reply.Result().Header
			if expfmt.ResponseFormat(header).FormatType() != kind || header.Get("Content-Encoding") != encoding {
				t.Fatalf("asked for %v and got %v", request.Header, header)
			}
			samples := countSamples(t, header, reply.Body)
			for name, want := range map[string]int{
				"go_goroutines": 1, "nv_inference_count": 2, "nv_inference_request_failure": 8, "neso_inference_batch_size": 2,
				"nv_inference_request_summary_us": 2, "nv_cache_hit_summary_us": 1, "nv_cache_num_hits_per_model": 1, "neso_llm_running_sequences": 1,
			} {
				if samples[name] != want {
					t.Errorf("%v: %s has %d samples, want %d", request.Header, name, samples[name], want)
				}
			}
		}
	}
}

// countSamples reads a page with Prometheus's own decoder.
func countSamples(t *testing.T, header http.Header, page io.Reader) map[string]int {
	t.Helper()
	if header.Get("Content-Encoding") == "gzip" {
		var err error
		if page, err = gzip.NewReader(page); err != nil {
			t.Fatal(err)
		}
	}
	samples := map[string]int{}
	for decoder := expfmt.NewDecoder(page, expfmt.ResponseFormat(header)); ; {
		var family dto.MetricFamily
		if err := decoder.Decode(&family); errors.Is(err, io.EOF) {
			return samples
		} else if err != nil || samples[family.GetName()] > 0 {
			t.Fatalf("family %q is unreadable or comes twice: %v", family.GetName(), err)
		}
		samples[family.GetName()] = len(family.GetMetric())
	}
}

func TestScrapeOfNamedFamilies(t *testing.T) {
	var m Metrics
	m.Track(Model{Name: "m", Version: 1})
	reply := httptest.NewRecorder()
	m.Handler(ScrapeOptions{}).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/metrics?name[]=nv_inference_count&name[]=go_threads", nil))
	samples := countSamples(t, reply.Header(), reply.Body)
	if len(samples) != 2 || samples["nv_inference_count"] != 1 || samples["go_threads"] != 1 {
		t.Errorf("got %v", samples)
	}
}

// A heapGauge is a client that notes the live heap whenever a family begins.
type heapGauge struct {
	httptest.ResponseRecorder
	most int64
}

func (g *heapGauge) Write(text []byte) (int, error) {
	if strings.Contains(string(text), "# TYPE neso_inference_") {
		g.most = max(g.most, liveHeap())
	}
	return len(text), nil
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // pools outlast the first
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMemoryOfManyModels(t *testing.T) {
	const models, keptLimit, scrapeLimit = 500, 2500, 5000
	var m Metrics
	handler, empty := m.Handler(ScrapeOptions{}), liveHeap()
	for i := range models {
		succeed(m.Track(Model{Name: "model" + strconv.Itoa(i), Version: 1}), 1, 0)
	}
	tracked := liveHeap()
	if kept := (tracked - empty) / models; kept > keptLimit {
		t.Errorf("a model's statistics take %d bytes, want at most %d", kept, keptLimit)
	}
	var client heapGauge
	handler.ServeHTTP(&client, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	if held := (client.most - tracked) / models; held <= 0 || held > scrapeLimit {
		t.Errorf("a scrape holds %d bytes a model, want at most %d", held, scrapeLimit)
	}
}
