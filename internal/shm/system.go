package shm

import (
	"os"
	"runtime/debug"
	"strings"

	"golang.org/x/sys/unix"

	"neso/internal/infer"
)

const (
	// directory is where shm_open keeps its objects.
	directory = "/dev/shm/"
	// reservedPrefix begins the objects through which a Triton on this machine controls
	// its Python models. Writing to one runs code there. Neso's own have no names.
	reservedPrefix = "triton_python_backend_shm_region_"
)

// RegisterSystem maps size bytes, from offset, of the object that shm_open knows by key.
func (g *Registry) RegisterSystem(name, key string, offset, size uint64) error {
	return g.register(Info{Name: name, Kind: System, Key: key, Offset: offset, Size: size}, mapObject)
}

// pathOf returns the path of a file that is directly in directory.
func pathOf(key string) (string, error) {
	switch name := strings.TrimLeft(key, "/"); {
	case strings.HasPrefix(name, reservedPrefix):
		return "", infer.Invalidf("keys that begin with '%s' are reserved; choose another", reservedPrefix)
	case name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") || len(key) > maxNameLength:
		return "", infer.Invalidf("expected a key as shm_open takes it, such as '/input', with no slash but at its start; got %s", infer.Quote(key))
	default:
		return directory + name, nil
	}
}

func mapObject(r *region) error {
	path, err := pathOf(r.Key)
	if err != nil {
		return err
	}
	key := infer.Quote(r.Key)
	file, err := unix.Open(path, unix.O_RDWR|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return infer.Invalidf("cannot open the key %s: %w; it must be no link, in the server's /dev/shm (in Docker, use --ipc=host), and writable by the server's user", key, err)
	}
	defer func() { _ = unix.Close(file) }()

	var stat unix.Stat_t
	if err := unix.Fstat(file, &stat); err != nil {
		return err
	}
	// A second hard link could be another name for a reserved object.
	if stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Nlink != 1 {
		return infer.Invalidf("the key %s is a link or a special file; make it with shm_open", key)
	}
	if !within(r.Offset, r.Size, uint64(stat.Size)) {
		return infer.Invalidf("offset %d and byte_size %d pass the end of the key %s, which has %d bytes", r.Offset, r.Size, key, stat.Size)
	}

	lead := r.Offset % uint64(os.Getpagesize())
	pages, err := unix.Mmap(file, int64(r.Offset-lead), int(lead+r.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return infer.Errorf(infer.Unavailable, "cannot map the key %s: %w", key, err)
	}
	r.memory, r.unmap = pages[lead:], func() { _ = unix.Munmap(pages) }
	return nil
}

// within reports whether size bytes from offset end by limit, with no sum to overflow.
func within(offset, size, limit uint64) bool { return offset <= limit && size <= limit-offset }

// copyMapped is copy where one side is a client's mapping.
func (r *region) copyMapped(to, from []byte) error {
	// A copy cannot be preempted, and the collector would hold up every request for it.
	const chunk = 4 << 20
	for at := 0; at < len(from); at += chunk {
		if !tryCopy(to[at:], from[at:min(at+chunk, len(from))]) {
			return infer.Invalidf("shared memory region %s has lost its memory: it was truncated, or /dev/shm is full; register it again at its present size", infer.Quote(r.Name))
		}
	}
	return nil
}

// tryCopy survives the SIGBUS of a page that is gone, which Go can do only in Go code.
func tryCopy(to, from []byte) (ok bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { ok = recover() == nil }()
	copy(to, from)
	return true
}
