// Package buckettest is a store in memory that fails when it is told to, which no emulator does.
// It speaks as much of Google Cloud Storage's API as package bucket uses.
package buckettest

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// URL is the folder that a Store's keys are relative to.
const URL = "gs://test/models"

const (
	objects  = "/storage/v1/b/test/o"
	prefix   = "models/"
	pageSize = 3
)

// An Object is as the listing gives it.
type Object struct {
	Name       string `json:"name"`
	Size       int64  `json:"size,string"`
	Generation string `json:"generation"`
	CRC32C     string `json:"crc32c"`
	Encoding   string `json:"contentEncoding"`
	Contents   string `json:"-"`
}

// A Hook sees each request first, and reports whether it has answered. key is empty for a listing.
type Hook func(w http.ResponseWriter, r *http.Request, key string) bool

// A Store lasts for a test.
type Store struct {
	Server *httptest.Server

	mu         sync.Mutex
	objects    map[string]Object
	generation int
	reads      []string
	hook       Hook
}

// Start points the environment at a new store.
func Start(t *testing.T) *Store {
	s := &Store{objects: map[string]Object{}}
	s.Server = httptest.NewServer(s)
	t.Cleanup(s.Server.Close)
	t.Setenv("STORAGE_EMULATOR_HOST", s.Server.URL)
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", "")
	t.Setenv("TRITON_CLOUD_CREDENTIAL_PATH", "")
	return s
}

// Put writes a new generation of an object, which the edits may then falsify.
func (s *Store) Put(key, contents string, edits ...func(*Object)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.generation++
	sum := binary.BigEndian.AppendUint32(nil, crc32.Checksum([]byte(contents), crc32.MakeTable(crc32.Castagnoli)))
	o := Object{Name: prefix + key, Size: int64(len(contents)), Generation: strconv.Itoa(s.generation), CRC32C: base64.StdEncoding.EncodeToString(sum), Contents: contents}
	for _, edit := range edits {
		edit(&o)
	}
	s.objects[o.Name] = o
}

// Delete removes the objects whose keys begin so.
func (s *Store) Delete(start string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.objects, func(name string, _ Object) bool { return strings.HasPrefix(name, prefix+start) })
}

// Intercept replaces the hook, which may be nil.
func (s *Store) Intercept(hook Hook) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hook = hook
}

// Reads returns the keys that were asked for since the last call, sorted.
func (s *Store) Reads() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	reads := slices.Sorted(slices.Values(s.reads))
	s.reads = nil
	return reads
}

func (s *Store) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	key := strings.TrimPrefix(strings.TrimPrefix(r.URL.Path, objects), "/"+prefix)
	s.mu.Lock()
	hook := s.hook
	if key != "" {
		s.reads = append(s.reads, key)
	}
	s.mu.Unlock()
	if hook != nil && hook(w, r, key) {
		return
	}
	s.mu.Lock()
	all := maps.Clone(s.objects)
	s.mu.Unlock()
	query := r.URL.Query()
	if key != "" {
		if o, ok := all[prefix+key]; ok && o.Generation == query.Get("generation") {
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(o.Contents))
		} else {
			http.NotFound(w, r)
		}
		return
	}
	var page struct {
		Kind  string   `json:"kind"`
		Items []Object `json:"items"`
		Next  string   `json:"nextPageToken"`
	}
	page.Kind = "storage#objects"
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if !strings.HasPrefix(name, query.Get("prefix")) || name < query.Get("pageToken") {
			continue
		}
		if len(page.Items) == pageSize {
			page.Next = name
			break
		}
		page.Items = append(page.Items, all[name])
	}
	_ = json.NewEncoder(w).Encode(page)
}
