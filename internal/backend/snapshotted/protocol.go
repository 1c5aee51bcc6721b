package snapshotted

import (
	"encoding/json"
	"errors"

	"neso/internal/backend"
	"neso/internal/infer"
	"neso/internal/snapshot"
)

// A child reads a greeting and then jobs from its standard input, as JSON. It answers
// each job on replyFD, where no library's printing can get in the way. Both ends are
// the same binary, so the messages need no version.
const replyFD = 3

type greeting struct {
	Store snapshot.Options
	// Idle has the child give way to everything else.
	Idle  bool
	Setup json.RawMessage
}

// A job has one of its fields set.
type job struct {
	Build  *buildJob
	Verify *verifyJob
}

type buildJob struct {
	Backend, Name   string
	Version         int64
	Dir, VersionDir string
	Config          []byte
	SourceSize      int64
}

type verifyJob struct {
	Dir   string
	Files []snapshot.File
}

type reply struct {
	// With errTooLarge, Size is what the snapshot needs.
	Built
	Error string
	// Kind is an index into kinds.
	Kind int
}

var (
	// ErrUnsupported matches the error for a model that cannot have a snapshot.
	ErrUnsupported = errors.New("unsupported")
	errTooLarge    = errors.New("too large")
)

// kinds are the errors that keep their identity on the way from a child.
var kinds = []error{nil, ErrUnsupported, errTooLarge, snapshot.ErrUnwritable, snapshot.ErrDamaged, snapshot.ErrChanged, backend.ErrInterrupted}

func failure(err error) reply {
	r := reply{Error: err.Error()}
	if tooLarge, ok := errors.AsType[*snapshot.TooLargeError](err); ok {
		r.Size, err = tooLarge.Size, errTooLarge
	} else if infer.CodeOf(err) == infer.Unsupported {
		err = ErrUnsupported
	}
	for i, kind := range kinds {
		if errors.Is(err, kind) {
			r.Kind = i
		}
	}
	return r
}

func (r reply) err() error {
	if r.Error == "" {
		return nil
	}
	return &childError{r.Error, kinds[r.Kind]}
}

type childError struct {
	message string
	kind    error
}

func (e *childError) Error() string { return e.message }
func (e *childError) Unwrap() error { return e.kind }
