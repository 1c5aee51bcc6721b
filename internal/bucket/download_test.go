package bucket

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"neso/internal/bucket/buckettest"
)

const alphabet = "abcdefghijklmnopqrstuvwxyz"

func open(t *testing.T, url string) *Bucket {
	t.Helper()
	b, err := Open(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	b.partSize, b.patience.pause = 10, time.Microsecond
	return b
}

// downloadFirst lists, and downloads the first object.
func downloadFirst(t *testing.T, b *Bucket) (string, error) {
	t.Helper()
	objects, err := b.List(t.Context(), "")
	if err != nil {
		return "", err
	}
	file, err := os.Create(filepath.Join(t.TempDir(), "file"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	err = b.Download(t.Context(), objects[0], file)
	contents, _ := os.ReadFile(file.Name())
	return string(contents), err
}

func TestListReadsEveryPage(t *testing.T) {
	store := buckettest.Start(t)
	var want, got []string
	for i := range pageSize/100 + 1 {
		want = append(want, fmt.Sprintf("m/%02d", i))
		store.Put(want[i], "x")
	}
	store.Put("n/other", "x")
	var requests atomic.Int32
	store.Intercept(func(w http.ResponseWriter, _ *http.Request, _ string) bool {
		fails := requests.Add(1) == 2
		if fails {
			w.WriteHeader(http.StatusTooManyRequests)
		}
		return fails
	})
	objects, err := open(t, buckettest.URL).List(t.Context(), "m/")
	for _, o := range objects {
		got = append(got, o.Key)
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestRangesAreReadAtOnce(t *testing.T) {
	store := buckettest.Start(t)
	store.Put("f", alphabet)
	var all sync.WaitGroup
	all.Add(3)
	store.Intercept(func(_ http.ResponseWriter, _ *http.Request, key string) bool {
		if key != "" {
			all.Done()
			all.Wait()
		}
		return false
	})
	if got, err := downloadFirst(t, open(t, buckettest.URL)); err != nil || got != alphabet {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestBrokenTransfersResume(t *testing.T) {
	store := buckettest.Start(t)
	store.Put("f", alphabet)
	// Each answer breaks off after one byte, which is more often than there are tries.
	store.Intercept(func(w http.ResponseWriter, r *http.Request, key string) bool {
		var from, to int
		if _, err := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-%d", &from, &to); err != nil {
			return false
		}
		w.Header().Set("Content-Length", fmt.Sprint(to-from+1))
		w.WriteHeader(http.StatusPartialContent)
		fmt.Fprint(w, alphabet[from:from+1])
		return key != ""
	})
	got, err := downloadFirst(t, open(t, buckettest.URL))
	if reads := len(store.Reads()); err != nil || got != alphabet || reads != len(alphabet) {
		t.Errorf("got %q in %d reads, %v", got, reads, err)
	}
}

func TestDownloadFailures(t *testing.T) {
	status := func(code int) func(http.ResponseWriter, *http.Request) {
		return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
	}
	for name, c := range map[string]struct {
		answer func(http.ResponseWriter, *http.Request)
		times  int32
		want   error
		text   string
		reads  int
	}{
		"a passing error":    {answer: status(503), times: 4, reads: 5},
		"a lasting error":    {answer: status(503), times: 99, want: ErrOutage, text: "503", reads: 5},
		"a refusal":          {answer: status(403), times: 99, text: "GOOGLE_APPLICATION_CREDENTIALS", reads: 1},
		"a deleted object":   {answer: status(404), times: 99, want: ErrChanged, text: "gs://test/models/f", reads: 1},
		"one damaged read":   {answer: func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "abX") }, times: 1, reads: 2},
		"every read damaged": {answer: func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "abX") }, times: 99, want: ErrCorrupt, text: "crc32c:364b3fb7", reads: 2},
	} {
		t.Run(name, func(t *testing.T) {
			store := buckettest.Start(t)
			store.Put("f", "abc")
			var seen atomic.Int32
			store.Intercept(func(w http.ResponseWriter, r *http.Request, key string) bool {
				fails := key != "" && seen.Add(1) <= c.times
				if fails {
					c.answer(w, r)
				}
				return fails
			})
			got, err := downloadFirst(t, open(t, buckettest.URL))
			if c.text == "" && (err != nil || got != "abc") || c.text != "" && !strings.Contains(fmt.Sprint(err), c.text) || c.want != nil && !errors.Is(err, c.want) {
				t.Errorf("got %q, %v", got, err)
			}
			if reads := len(store.Reads()); reads != c.reads {
				t.Errorf("%d reads, want %d", reads, c.reads)
			}
		})
	}
}

func TestSilenceIsAnOutage(t *testing.T) {
	buckettest.Start(t).Intercept(func(_ http.ResponseWriter, r *http.Request, _ string) bool {
		<-r.Context().Done()
		return true
	})
	b := open(t, buckettest.URL)
	b.patience.silence = 20 * time.Millisecond
	if _, err := b.List(t.Context(), ""); !errors.Is(err, ErrOutage) || !strings.Contains(err.Error(), "sent nothing") {
		t.Errorf("got %v", err)
	}
}
