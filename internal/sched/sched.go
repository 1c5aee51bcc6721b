// Package sched is the contract between the engine and the schedulers, which
// decide when a request runs, with which others, and on which instance.
package sched

import "neso/internal/infer"

// A Scheduler feeds the instances of one model version.
type Scheduler interface {
	// Submit accepts a validated request, which is then sure of a final response,
	// or returns an error and sends nothing. It does not wait for the model, unless
	// the request is Blocking.
	Submit(r *infer.Request) error
	// Pending counts the accepted requests that no instance has yet.
	Pending() int
	// Flush stops holding requests back for fuller batches, now and from now on.
	// It is called when the version begins to drain.
	Flush()
	// Close fails what is still queued, refuses further requests, and returns when
	// no Execute call is running. The instances stay open.
	Close()
}

// An Executor is one instance of a model, as a scheduler sees it.
// backend.Instance gives the terms of Execute.
type Executor interface {
	Execute(b *infer.Batch)
}

// A Gate bounds the executions that run at once, across models. A scheduler asks
// it before forming a batch, so that requests which must wait do so in the queue,
// under its policies.
type Gate interface {
	// TryEnter reports whether an execution may start, in which case Leave must
	// follow. It never refuses a model that has none running. If it refuses, it
	// calls retry later, from another goroutine, when others have made room.
	TryEnter(retry func()) bool
	Leave()
}

// Unbounded is the gate of a model whose instances may mostly wait, and so must
// all be able to run.
type Unbounded struct{}

// TryEnter implements Gate.
func (Unbounded) TryEnter(func()) bool { return true }

// Leave implements Gate.
func (Unbounded) Leave() {}

// A Limiter is a model's part in the rate limiter, which knows instances by their
// positions. Like a Gate, it is asked before a batch is formed.
//
// A scheduler passes each idle instance to Take or Withdraw whenever its state changes.
// Only then does one that has executed give its resources back, so that it competes
// for the next turn if it has more to do.
type Limiter interface {
	// Take puts idle instances that have work in line. It returns the index in idle of
	// one that may execute, or else -1, and then calls retry from another goroutine
	// when that changes.
	Take(retry func(), idle ...int) int
	// Withdraw takes idle instances out of the line.
	Withdraw(idle ...int)
	// Begin is told of the batch that an instance was taken for.
	Begin(instance int, b *infer.Batch)
}

// A Stateful scheduler has sequences, whose requests must keep coming to it.
type Stateful interface {
	// Has reports whether a sequence has started and not ended. It is called under
	// the life cycle's lock.
	Has(id any) bool
	// End lets no further request join a sequence. Those that it has still run.
	End(id any)
}

// An Unevictable scheduler has state that a sleep would lose.
type Unevictable interface {
	// Live reports whether it has any now. It is called under the life cycle's lock.
	Live() bool
}

// A Forgetful executor can lose what it keeps between batches, as a worker does
// when it dies.
type Forgetful interface {
	// Losses counts the times that it has. It rises before the requests in flight fail.
	Losses() uint64
}
