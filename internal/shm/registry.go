// Package shm keeps the regions of shared memory that clients register, and moves
// tensors in and out of them.
//
// A client can change, shrink or free its memory at any moment, so nothing outside
// this package ever sees an address in a region: a model gets a copy of its inputs,
// and its outputs are copied back.
package shm

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"unicode/utf8"

	"neso/internal/gpu"
	"neso/internal/infer"
)

const (
	// Go and the runtimes die if they cannot map memory, so regions get a quarter of the
	// 65,530 mappings that Linux allows, and a small part of the address space. A sparse
	// file costs its client nothing, whatever its size.
	maxRegions     = 16384
	maxMappedBytes = 1 << 40

	maxNameLength = 1024
)

var errOff = infer.Errorf(infer.Unsupported, "client shared memory is disabled; start the server with --allow-client-shm=true, or send tensors in the messages")

// A Kind is where a region's memory is.
type Kind string

// The kinds, as messages name them.
const (
	System Kind = "system"
	CUDA   Kind = "CUDA"
)

// Info is what a client said when it registered a region.
type Info struct {
	Name string
	Kind Kind
	Size uint64

	Key    string // of a System region
	Offset uint64 // likewise
	Device int    // of a CUDA region
}

type region struct {
	Info
	// memory may fault when touched, or be on card. Only read and write use it.
	memory []byte
	card   *gpu.Device
	unmap  func()
	// users counts the registry, while it lists the region, and each Transfer's outputs.
	users atomic.Int64
}

// A Registry holds the regions of one server, whose names all clients and both kinds
// share. The zero value is ready. A nil Registry has the feature off: it lists and
// unregisters "all regions", as clients do on start-up, and refuses anything else.
type Registry struct {
	mu      sync.RWMutex // never held while mapping, unmapping or copying
	regions map[string]*region
	// These include regions that are being opened, or are unregistered and still in use.
	mapped      int
	mappedBytes uint64
}

// register lists a region, once open has given it its memory.
func (g *Registry) register(info Info, open func(*region) error) error {
	if g == nil {
		return errOff
	}
	r := &region{Info: info}
	r.users.Store(1)
	err := g.reserve(info)
	if err == nil {
		if err = open(r); err == nil {
			err = g.list(r)
		}
		if err != nil {
			g.release(r)
		}
	}
	if err != nil {
		return fmt.Errorf("failed to register shared memory region %s: %w", infer.Quote(info.Name), err)
	}
	return nil
}

func (g *Registry) reserve(info Info) error {
	switch {
	case info.Name == "" || len(info.Name) > maxNameLength || !utf8.ValidString(info.Name):
		return infer.Invalidf("expected a name of 1 to %d bytes of UTF-8", maxNameLength)
	case info.Size == 0 || info.Size > maxMappedBytes:
		return infer.Invalidf("expected a byte_size from 1 to %d, got %d", maxMappedBytes, info.Size)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.regions[info.Name] != nil:
		return errTaken
	case g.mapped >= maxRegions:
		return infer.Errorf(infer.Unavailable, "the server has its limit of %d regions; unregister some, or put several tensors in one", maxRegions)
	case info.Size > maxMappedBytes-g.mappedBytes:
		return infer.Errorf(infer.Unavailable, "the regions would pass the limit of %d bytes in all; unregister some", maxMappedBytes)
	}
	g.mapped++
	g.mappedBytes += info.Size
	return nil
}

var errTaken = infer.Errorf(infer.AlreadyExists, "the name is already in manager; unregister it first, or choose another")

func (g *Registry) list(r *region) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.regions[r.Name] != nil {
		return errTaken
	}
	if g.regions == nil {
		g.regions = map[string]*region{}
	}
	g.regions[r.Name] = r
	return nil
}

// hold keeps a region mapped until release. It returns nil if there is none.
func (g *Registry) hold(name string) *region {
	g.mu.RLock()
	defer g.mu.RUnlock()
	r := g.regions[name]
	if r != nil {
		r.users.Add(1)
	}
	return r
}

func (g *Registry) release(r *region) {
	if r.users.Add(-1) > 0 {
		return
	}
	if r.unmap != nil {
		r.unmap()
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.mapped--
	g.mappedBytes -= r.Size
}

// Unregister frees a name, or with "" all those of a kind. It is no error if there is
// no such region. Requests under way keep the memory until they end.
func (g *Registry) Unregister(kind Kind, name string) error {
	if g == nil {
		return whileOff(name)
	}
	g.mu.Lock()
	found := g.find(kind, name)
	for _, r := range found {
		delete(g.regions, r.Name)
	}
	g.mu.Unlock()
	for _, r := range found {
		g.release(r)
	}
	return nil
}

// Status describes a region, or with "" all those of a kind, by name.
func (g *Registry) Status(kind Kind, name string) (infos []Info, _ error) {
	if g == nil {
		return nil, whileOff(name)
	}
	g.mu.RLock()
	defer g.mu.RUnlock()
	for _, r := range g.find(kind, name) {
		infos = append(infos, r.Info)
	}
	switch other := g.regions[name]; {
	case name == "" || len(infos) > 0:
		slices.SortFunc(infos, func(a, b Info) int { return cmp.Compare(a.Name, b.Name) })
		return infos, nil
	case other != nil:
		return nil, infer.Errorf(infer.NotFound, "the region named %s is registered as %s shared memory, not %s shared memory", infer.Quote(name), other.Kind, kind)
	default:
		return nil, infer.Errorf(infer.NotFound, "Unable to find %s shared memory region: %s; register it first", kind, infer.Quote(name))
	}
}

// find needs the lock.
func (g *Registry) find(kind Kind, name string) (found []*region) {
	if name != "" {
		if r := g.regions[name]; r != nil && r.Kind == kind {
			return []*region{r}
		}
		return nil
	}
	for _, r := range g.regions {
		if r.Kind == kind {
			found = append(found, r)
		}
	}
	return found
}

func whileOff(name string) error {
	if name == "" {
		return nil
	}
	return errOff
}
