package backend

import "errors"

// ErrInterrupted matches a failure that is no fault of the model's, above all the death of
// a process that was killed from outside. A start that fails so is made again.
var ErrInterrupted = errors.New("interrupted")

// InterruptedRetries bounds those starts. The killer may be the kernel, short of memory,
// which would kill each of them.
const InterruptedRetries = 3

// Interrupted returns err, with the same text, as one that matches ErrInterrupted.
func Interrupted(err error) error { return interrupted{err} }

type interrupted struct{ error }

func (e interrupted) Unwrap() []error { return []error{e.error, ErrInterrupted} }
