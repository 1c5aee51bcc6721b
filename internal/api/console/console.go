// Package console is the web page at /ui: its files, and the two calls that let it
// watch a server without reading a repository or waking a model. Whatever the page
// does to a server goes through the public routes, so nothing here changes anything.
package console

import (
	"embed"
	"fmt"
	"net/url"
	"path"
	"strings"
	"time"

	"neso/internal/access"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/lifecycle"
	"neso/internal/observe"
	"neso/internal/pb"
)

// Path is the page's address. Its links are relative, so a proxy may put a prefix before it.
const Path = "/ui"

const (
	statePath  = Path + "/api/state"
	configPath = Path + "/api/config"
	jsonType   = "application/json"
)

// Headers go with every answer. The page runs only its own scripts, can make no markup from
// a string, talks only to its server, and cannot be framed or embedded by another site.
var Headers = [...][2]string{
	{"Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"},
	{"X-Content-Type-Options", "nosniff"},
	{"Cross-Origin-Resource-Policy", "same-origin"},
	{"Referrer-Policy", "same-origin"},
	{"Cache-Control", "no-store"},
}

//go:embed web
var files embed.FS

// A machine's own table of types may be missing or wrong, and a browser refuses a module then.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

// Models is the console's view of the engine. No call may block on a model, or wake one.
type Models interface {
	Metadata() *pb.ServerMetadataResponse
	Draining() bool
	Summaries() []lifecycle.Summary
	KnownConfig(model string, version int64) (cfg *pb.ModelConfig, completed bool, err error)
	Usage() lifecycle.Usage
}

// A Console does nothing between requests.
type Console struct {
	Models       Models
	Mode         lifecycle.Mode
	MemoryBudget int64
	Traffic      func() []observe.Traffic
	// SnapshotLoads is nil if snapshots are off.
	SnapshotLoads func() (hits, misses uint64)
	// Started tells the page that counters began afresh.
	Started time.Time
}

// A Request is a GET of a path that the console Owns.
type Request struct {
	Path, Query string
	// Check returns nil if the request's headers permit an action.
	Check func(access.Action) *access.Denial
}

// A Reply has a body, a place to go to instead, or a denial.
type Reply struct {
	ContentType string
	Body        []byte
	Location    string
	Denial      *access.Denial
}

// Owns reports whether a path is the page's, or under it.
func Owns(requested string) bool {
	rest, ok := strings.CutPrefix(requested, Path)
	return ok && (rest == "" || rest[0] == '/')
}

// Answer gives the files to anyone: they are the same on every server, and a browser
// cannot send a key for them.
func (c *Console) Answer(r Request) (Reply, error) {
	switch r.Path {
	case Path:
		return file("index.html")
	case Path + "/", Path + "/index.html": // the page's relative links would break there
		return Reply{Location: ".." + Path}, nil
	case statePath:
		return c.state(r)
	case configPath:
		return c.config(r)
	default:
		return file(strings.TrimPrefix(r.Path, Path+"/"))
	}
}

func file(name string) (Reply, error) {
	body, err := files.ReadFile("web/" + name)
	if err != nil {
		return Reply{}, infer.Errorf(infer.NotFound, "the console has no file %s; it is at %s", infer.Quote(name), Path)
	}
	return Reply{ContentType: contentTypes[path.Ext(name)], Body: body}, nil
}

// config stands in for the public route, which would wake a model that has never been loaded.
func (c *Console) config(r Request) (Reply, error) {
	if denial := r.Check(access.ReadConfig); denial != nil {
		return Reply{Denial: denial}, nil
	}
	query, err := url.ParseQuery(r.Query)
	if err != nil || query.Get("model") == "" {
		return Reply{}, infer.Invalidf("expected ?model=NAME, and perhaps &version=N, got %s", infer.Quote(r.Query))
	}
	version, err := infer.ParseVersion(query.Get("version"))
	if err != nil {
		return Reply{}, err
	}
	cfg, completed, err := c.Models.KnownConfig(query.Get("model"), version)
	if err != nil {
		return Reply{}, err
	}
	body := config.AppendJSON(fmt.Appendf(nil, `{"completed":%t,"config":`, completed), cfg)
	return Reply{ContentType: jsonType, Body: append(body, '}')}, nil
}
