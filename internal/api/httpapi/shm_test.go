package httpapi

import (
	"fmt"
	"testing"

	"neso/internal/api/httpapi/codec"
	"neso/internal/infer"
	"neso/internal/overload"
	"neso/internal/shm"
	"neso/internal/shm/shmtest"
)

const systemRegions = "/v2/systemsharedmemory"

func withRegion(t *testing.T) (*testServer, shmtest.Object) {
	s, object := start(t, &fake{}, Options{SharedMemory: new(shm.Registry)}), shmtest.New(t, "--0123456789")
	s.do("POST "+systemRegions+"/region/r/register", fmt.Sprintf(`{"key":%q,"offset":2,"byte_size":10}`, object.Key)).want(t, 200, "")
	t.Cleanup(func() {
		if s.do("POST "+systemRegions+"/unregister", "").want(t, 200, ""); object.Mapped() {
			t.Error("a request still holds the region")
		}
	})
	return s, object
}

func TestRegionRoutes(t *testing.T) {
	s, object := withRegion(t)
	for _, c := range []struct {
		request, body string
		status        int
		want          string
	}{
		{"POST " + systemRegions + "/region/a%2Fb/register", fmt.Sprintf(`{"key":%q,"byte_size":1}`, object.Key), 200, ""},
		{"GET " + systemRegions + "/region/a%2Fb/status", "", 200, fmt.Sprintf(`[{"name":"a/b","key":%q,"offset":0,"byte_size":1}]`, object.Key)},
		{"POST " + systemRegions + "/region/a%2Fb/unregister", "", 200, ""},
		{"GET " + systemRegions + "/status", "", 200, fmt.Sprintf(`[{"name":"r","key":%q,"offset":2,"byte_size":10}]`, object.Key)},
		{"GET " + systemRegions + "/region/region/status", "", 404, "'region'"},
		{"GET /v2/cudasharedmemory/status", "", 200, "[]"},
		{"POST " + systemRegions + "/region/%zz/unregister", "", 400, ""},
		{"POST " + systemRegions + "/region/s/register", "", 400, "byte_size"},
		{"POST " + systemRegions + "/region/s/register", `{"key":"/k","offset":-1,"byte_size":1}`, 400, "'offset'"},
		{"POST /v2/cudasharedmemory/region/s/register", `{"raw_handle":{"b64":"!"},"byte_size":1}`, 400, "base64"},
		{"POST /v2/cudasharedmemory/region/s/register", `{"byte_size":1}`, 400, "raw_handle"},
	} {
		s.do(c.request, c.body).want(t, c.status, c.want)
	}
}

const fourBytes = `"shared_memory_region":"r","shared_memory_byte_size":4`

func withParameters(input, output string) string {
	return `{"inputs":[{"name":"x","datatype":"UINT8","shape":[4],"parameters":{` + input + `}}],"outputs":[{"name":"x","parameters":{` + output + `}}]}`
}

func TestTensorsInRegions(t *testing.T) {
	s, object := withRegion(t)
	const route = "POST /v2/models/m/infer"
	s.do(route, withParameters(fourBytes, fourBytes+`,"shared_memory_offset":5,"binary_data":true`)).want(t, 200, `"outputs":[{"name":"x","datatype":"UINT8","shape":[4]}]`)
	object.Want("--0123401239")
	s.do(route, withParameters(fourBytes, "")).want(t, 200, `"data":[48,49,50,51]`)

	for input, want := range map[string]string{
		`"shared_memory_region":"r"`:             "input 'x': 'shared_memory_byte_size' must be specified",
		`"shared_memory_region":1`:               "a string for 'shared_memory_region'",
		fourBytes + `,"shared_memory_offset":-1`: "from 0 for 'shared_memory_offset'",
		fourBytes + `,"binary_data_size":0`:      "only one of",

		`"shared_memory_region":"r","shared_memory_byte_size":3`: "expected 4 bytes",
	} {
		s.do(route, withParameters(input, fourBytes)).want(t, 400, want)
	}
	start(t, &fake{}, Options{}).do(route, withParameters(fourBytes, "")).want(t, 501, "--allow-client-shm=true")
}

func FuzzSpans(f *testing.F) {
	f.Add([]byte(withParameters(fourBytes, fourBytes+`,"shared_memory_offset":6`)))
	regions := new(shm.Registry)
	if err := regions.RegisterSystem("r", shmtest.New(f, "0123456789").Key, 0, 10); err != nil {
		f.Fatal(err)
	}
	limits := overload.New(overload.Options{}, nil)
	f.Fuzz(func(t *testing.T, text []byte) {
		var d codec.Decoder
		r, hold := infer.Request{Context: t.Context()}, limits.Hold()
		defer hold.Release()
		if d.Decode(&r, text, nil, 1<<10) != nil {
			return
		}
		transfer, err := regions.Begin(&r, d.Spans(), &hold)
		err = transfer.Finish(&infer.Response{Outputs: r.Inputs}, err)
		if code := infer.CodeOf(err); err != nil && code != infer.InvalidArgument && code != infer.NotFound {
			t.Errorf("the client's mistake has code %d: %v", code, err)
		}
	})
}
