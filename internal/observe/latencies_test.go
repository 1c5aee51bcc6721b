package observe

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/encoding/prototext"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/tensor"
)

func TestLatencyFormsAreOnlyThoseAskedFor(t *testing.T) {
	for want, opts := range map[string]LatencyOptions{
		"_duration_us":  {},
		"_summary_us":   {NoCounters: true, Summaries: true},
		"_histogram_ms": {NoCounters: true, Histograms: true},
	} {
		m := Metrics{Latencies: opts}
		m.Track(Model{Name: "m", Version: 1})
		text := scrape(t, &m)
		for _, form := range []string{"_duration_us", "_summary_us", "_histogram_ms"} {
			if strings.Contains(text, form) != (form == want) {
				t.Errorf("%+v: wrong about %s", opts, form)
			}
		}
	}
}

func TestSummariesLastThroughAReloadAndForgetAfterAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := Metrics{Latencies: LatencyOptions{Summaries: true, Quantiles: map[float64]float64{0.5: 0.001, 0.9: 0.001}}}
		old := m.Track(Model{Name: "m", Version: 1})
		for i := range 10 {
			succeed(old, 1, time.Duration(i+1)*ms)
		}
		old.Record(&infer.Request{}, errors.New("not counted"))
		m.Track(Model{Name: "m", Version: 1})
		old.Close()
		wantLines(t, scrape(t, &m),
			`nv_inference_request_summary_us{model="m",version="1",quantile="0.5"} 5000`,
			`nv_inference_request_summary_us{model="m",version="1",quantile="0.9"} 9000`,
			`nv_inference_request_summary_us_sum{model="m",version="1"} 55000`,
			`nv_inference_queue_summary_us_count{model="m",version="1"} 10`)
		time.Sleep(2 * time.Minute)
		wantLines(t, scrape(t, &m), `nv_inference_request_summary_us{model="m",version="1",quantile="0.5"} NaN`)
	})
}

func TestFirstResponseBuckets(t *testing.T) {
	m := Metrics{Latencies: LatencyOptions{Histograms: true}}
	respond := func(s *ModelStats) {
		synctest.Test(t, func(*testing.T) {
			r := &infer.Request{Received: time.Now().Add(-150 * ms)}
			for _, response := range []infer.Response{{Outputs: make([]tensor.Tensor, 1)}, {Final: true}, {Err: errors.New("no")}} {
				s.RecordFirstResponse(r, &response)
			}
		})
	}
	respond(m.Track(Model{Name: "m", Version: 1}))
	wantLines(t, scrape(t, &m),
		`nv_inference_first_response_histogram_ms_bucket{model="m",version="1",le="100"} 0`,
		`nv_inference_first_response_histogram_ms_bucket{model="m",version="1",le="500"} 1`,
		`nv_inference_first_response_histogram_ms_sum{model="m",version="1"} 150`)

	cfg := &pb.ModelConfig{}
	if err := prototext.Unmarshal([]byte(`model_metrics { metric_control {
		metric_identifier { family: "nv_inference_first_response_histogram_ms" } histogram_options { buckets: [ 0.5, 150, inf ] } } }`), cfg); err != nil {
		t.Fatal(err)
	}
	respond(m.Track(Model{Name: "m", Version: 1, Config: cfg}))
	wantLines(t, scrape(t, &m),
		`nv_inference_first_response_histogram_ms_bucket{model="m",version="1",le="0.5"} 0`,
		`nv_inference_first_response_histogram_ms_bucket{model="m",version="1",le="150"} 1`,
		`nv_inference_first_response_histogram_ms_count{model="m",version="1"} 1`)
}
