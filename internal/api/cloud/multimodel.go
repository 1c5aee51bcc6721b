package cloud

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"neso/internal/access"
	"neso/internal/infer"
	"neso/internal/memory"
)

const (
	// targetHeader has the archive's name as the user knows it. The contract offers it for logs.
	targetHeader = "x-amzn-sagemaker-target-model"
	pageSize     = 100
)

// An Attacher serves folders that lie in no repository.
type Attacher interface {
	// Attach serves the model in dir under name, and fails with AlreadyExists if that is
	// taken. Of several models in dir, the one called prefer answers, if there is one.
	Attach(name, dir, prefer string) error
	// Detach returns once the model's memory is free.
	Detach(name string) error
	// Attached returns the folder of a model that serves, or fails with NotFound.
	Attached(name string) (dir string, err error)
	// Attachments is Attached for every name.
	Attachments() map[string]string
}

func (s *SageMaker) routeModels(r Request) Call {
	escaped, action, _ := strings.Cut(strings.TrimPrefix(r.Path[len("/models"):], "/"), "/")
	name, err := url.PathUnescape(escaped)
	switch {
	case err != nil:
		return Call{Refusal: &Refusal{Status: http.StatusBadRequest, Message: "model name " + infer.Quote(escaped) + ": write a percent sign as %25"}}
	case action == "invoke" && name != "":
		return s.invoke(r, name)
	case action != "":
		return noRoute(r, "/models, /models/NAME and /models/NAME/invoke")
	case name == "" && r.reads():
		return Call{Action: access.ReadIndex, Serve: func(context.Context, []byte) (Reply, error) { return s.list(r.Query) }}
	case name == "" && r.Method == http.MethodPost:
		return Call{Action: access.ChangeModels, Status: loadStatus, Serve: func(_ context.Context, body []byte) (Reply, error) {
			return Reply{}, s.load(body, string(r.Headers.Peek(targetHeader)))
		}}
	case name == "":
		return wrongMethod(r, "GET, HEAD, POST")
	case r.reads():
		return Call{Action: access.ReadIndex, Serve: func(context.Context, []byte) (Reply, error) { return s.describe(name) }}
	case r.Method == http.MethodDelete:
		return Call{Action: access.ChangeModels, Serve: func(context.Context, []byte) (Reply, error) { return Reply{}, s.Models.Detach(name) }}
	default:
		return wrongMethod(r, "DELETE, GET, HEAD")
	}
}

func (s *SageMaker) invoke(r Request, name string) Call {
	if _, err := s.Models.Attached(name); err != nil {
		return failing(access.Infer, err)
	}
	target := Target{s.Kind, name}
	if s.Kind.NamesModel() {
		target.Kind = Infer // or the body could choose another model than the path
	}
	call := target.call(r, "")
	call.Status = invokeStatus
	return call
}

func (s *SageMaker) load(body []byte, archive string) error {
	var request struct {
		Name string `json:"model_name"`
		URL  string `json:"url"`
	}
	if err := json.Unmarshal(body, &request); err != nil || request.Name == "" || request.URL == "" {
		return infer.Invalidf(`expected a body such as {"model_name":"NAME","url":"%s/NAME/model"}, got %s`, s.Root, infer.Quote(string(body)))
	}
	if err := confine(s.Root, request.URL); err != nil {
		return infer.Invalidf("model %s: the url %s %w", infer.Quote(request.Name), infer.Quote(request.URL), err)
	}
	s.Log.Info("SageMaker asks for a model", "model", request.Name, "url", request.URL, "archive", archive)
	return s.Models.Attach(request.Name, filepath.Clean(request.URL), s.Model)
}

// confine fails unless dir lies below root, both as written and through its links. It looks
// at nothing outside root, so that an error does not tell what the machine has.
func confine(root, dir string) error {
	outside := errors.New("is not below " + infer.Quote(root) + "; put the model there, or change --sagemaker-model-root")
	if !isBelow(root, dir) {
		return outside
	}
	realRoot, rootErr := filepath.EvalSymlinks(root)
	realDir, dirErr := filepath.EvalSymlinks(filepath.Clean(dir))
	switch {
	case cmp.Or(rootErr, dirErr) != nil:
		return errors.New("does not exist, or cannot be read")
	case !isBelow(realRoot, realDir):
		return outside
	default:
		return nil
	}
}

func isBelow(root, path string) bool {
	rest, err := filepath.Rel(root, path)
	return err == nil && rest != "." && filepath.IsLocal(rest)
}

type loadedModel struct {
	Name string `json:"modelName"`
	URL  string `json:"modelUrl"`
}

func (s *SageMaker) describe(name string) (Reply, error) {
	dir, err := s.Models.Attached(name)
	if err != nil {
		return Reply{}, err
	}
	return jsonReply(loadedModel{name, dir})
}

// list's token is the last name of its page, so loads and unloads between pages skip no other model.
func (s *SageMaker) list(query string) (Reply, error) {
	values, queryErr := url.ParseQuery(query)
	after, tokenErr := base64.RawURLEncoding.DecodeString(values.Get("next_page_token"))
	if cmp.Or(queryErr, tokenErr) != nil {
		return Reply{}, infer.Invalidf("expected next_page_token to be a nextPageToken that this server gave, got %s", infer.Quote(query))
	}
	page := struct {
		Models []loadedModel `json:"models"`
		Next   string        `json:"nextPageToken,omitempty"`
	}{Models: []loadedModel{}}
	dirs := s.Models.Attachments()
	for _, name := range slices.Sorted(maps.Keys(dirs)) {
		if len(page.Models) == pageSize {
			page.Next = base64.RawURLEncoding.EncodeToString([]byte(page.Models[pageSize-1].Name))
			break
		}
		if name > string(after) {
			page.Models = append(page.Models, loadedModel{name, dirs[name]})
		}
	}
	return jsonReply(page)
}

// exhausted matches how frameworks, C++, CUDA's libraries and the kernel say that something
// has run out. Most of them reach the server only as text, from a worker.
var exhausted = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i:out[ _]?of[ _]?memory|(?:failed to|unable to|cannot|can't) allocate|no space left on device|too many open files)` +
		`|MemoryError|ResourceExhausted|\bOOM\b|bad_alloc|_STATUS_ALLOC_FAILED|needs more memory|the server can spare`)
})

// loadStatus gives 507 where unloading other models would help, which SageMaker then does.
func loadStatus(err error) int {
	_, short := errors.AsType[*memory.Shortage](err)
	switch {
	case infer.CodeOf(err) == infer.AlreadyExists:
		return http.StatusConflict
	case short || exhausted().MatchString(err.Error()):
		return http.StatusInsufficientStorage
	default:
		return 0
	}
}

// invokeStatus passes over the errors that repeat a client's text, by which any client could
// have other models unloaded.
func invokeStatus(err error) int {
	if code := infer.CodeOf(err); code == infer.Internal || code == infer.Unavailable {
		return loadStatus(err)
	}
	return 0
}
