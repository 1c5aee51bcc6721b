package library

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"

	"neso/internal/backend/locate"
)

// regions begins the names of the shared memory that NVIDIA's Python backend makes for one
// model, and leaves behind if it is killed. It is empty for any other library.
type regions string

const (
	regionsDir     = "/dev/shm"
	regionsSetting = "shm-region-prefix-name"
)

// nameRegions changes the library's settings so that its regions can be told from all others.
func nameRegions(library *locate.Library) regions {
	var settings map[string]map[string]string
	if filepath.Base(library.Path) != "libtriton_python.so" || json.Unmarshal([]byte(library.Settings), &settings) != nil || settings["cmdline"] == nil {
		return ""
	}
	prefix := cmp.Or(settings["cmdline"][regionsSetting], "triton_python_backend_shm_region_") + rand.Text() + "_"
	settings["cmdline"][regionsSetting] = prefix
	encoded, _ := json.Marshal(settings) // strings always encode
	library.Settings = string(encoded)
	return regions(strings.TrimPrefix(prefix, "/"))
}

// remove is for when no process of the model is using them.
func (r regions) remove() {
	if r == "" {
		return
	}
	entries, _ := os.ReadDir(regionsDir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), string(r)) {
			_ = os.Remove(filepath.Join(regionsDir, entry.Name()))
		}
	}
}
