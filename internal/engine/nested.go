package engine

import (
	"sync"

	"neso/internal/infer"
	"neso/internal/lifecycle"
)

// maxDepth ends a recursion that blocks no instance, and so forms no circle.
const maxDepth = 64

// waits knows which instances are blocked on calls to which models, and refuses the
// call that would leave some waiting for each other for ever.
type waits struct {
	mu sync.Mutex
	// blocked counts each execution's open calls by their target, under its own model.
	blocked map[infer.BlockedInstance]map[*infer.BlockedInstance]map[*lifecycle.Version]int
}

// add notes a nested request to target. Unless it fails, remove must follow.
func (w *waits) add(origin *infer.Origin, target *lifecycle.Version) error {
	if origin.Depth > maxDepth {
		return infer.Invalidf("model %s was called from %d models deep, and the limit is %d; end the recursion sooner",
			infer.Quote(target.Name), origin.Depth, maxDepth)
	}
	if err := w.block(origin.Blocked, target); err != nil {
		return err
	}
	target.CountCall(1)
	return nil
}

func (w *waits) block(caller *infer.BlockedInstance, target *lifecycle.Version) error {
	if caller == nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.count(caller, target, 1)
	if w.canRun(target, map[*lifecycle.Version]bool{}) {
		return nil
	}
	w.count(caller, target, -1)
	return infer.Errorf(infer.Unavailable,
		"model %s cannot call %s: all %d of its instances wait, directly or not, for this call to end; end the recursion sooner, or raise its instance_group count",
		infer.Quote(caller.Model), infer.Quote(target.Name), target.Capacity())
}

func (w *waits) remove(origin *infer.Origin, target *lifecycle.Version) {
	target.CountCall(-1)
	if origin.Blocked != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.count(origin.Blocked, target, -1)
	}
}

func (w *waits) count(caller *infer.BlockedInstance, target *lifecycle.Version, change int) {
	executions := ensure(&w.blocked, *caller)
	calls := ensure(&executions, caller)
	if calls[target] += change; calls[target] == 0 {
		if delete(calls, target); len(calls) == 0 {
			if delete(executions, caller); len(executions) == 0 {
				delete(w.blocked, *caller)
			}
		}
	}
}

// ensure returns the inner map under a key, which it makes if need be.
func ensure[K, L comparable, V any](outer *map[K]map[L]V, key K) map[L]V {
	if *outer == nil {
		*outer = map[K]map[L]V{}
	}
	if (*outer)[key] == nil {
		(*outer)[key] = map[L]V{}
	}
	return (*outer)[key]
}

// canRun reports whether one of v's instances is free, or will be.
func (w *waits) canRun(v *lifecycle.Version, onPath map[*lifecycle.Version]bool) bool {
	executions := w.blocked[infer.BlockedInstance{Model: v.Name, Version: v.Number}]
	if len(executions) < max(1, v.Capacity()) {
		return true
	}
	if onPath[v] {
		return false
	}
	onPath[v] = true
	defer delete(onPath, v)
	for _, calls := range executions {
		ends := true
		for target := range calls {
			ends = ends && w.canRun(target, onPath)
		}
		if ends {
			return true
		}
	}
	return false
}
