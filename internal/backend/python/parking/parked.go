package parking

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"neso/internal/backend"
	"neso/internal/worker"
)

// forkPatience is how long a parked process gets to fork, before it counts as stuck.
const forkPatience = 10 * time.Second

// A parked is a process that has done a plan's imports, or is doing them.
type parked struct {
	*worker.Helper
	key string

	ready   chan struct{} // closed once the next five are set
	lost    bool          // it died over its imports
	failure error         // an import raised, and it has exited
	hazard  error         // it must not fork, but can be one worker itself
	missing []string      // modules that its imports looked for in vain
	code    watched
	taken   atomic.Bool // it is that worker

	// Guarded by the lot's lock.
	users     int // workers, and those that are starting
	idleSince time.Time
	expiry    *time.Timer
}

func (k *parked) prepare(imports json.RawMessage) {
	var reply struct {
		Failure string   `json:"failure"`
		Hazard  string   `json:"hazard"`
		Missing []string `json:"missing"`
		watched
	}
	k.lost = json.NewEncoder(k.Socket()).Encode(imports) != nil || json.NewDecoder(k.Socket()).Decode(&reply) != nil
	k.failure, k.hazard, k.missing, k.code = reason(reply.Failure), reason(reply.Hazard), reply.Missing, reply.watched
	k.code.note()
}

func reason(text string) error {
	if text == "" {
		return nil
	}
	return errors.New(text)
}

// refusal says why no process with these imports will ever fork, or is nil.
func (k *parked) refusal() error { return errors.Join(k.failure, k.hazard) }

// launch is a worker.Launcher, for a model that has some modules of its own.
func (k *parked) launch(ctx context.Context, modules []string, files worker.Files) (pid int, wait func() error, err error) {
	select {
	case <-k.ready:
	case <-ctx.Done():
		return 0, nil, ctx.Err()
	}
	sought := slices.IndexFunc(modules, func(name string) bool { return slices.Contains(k.missing, name) })
	switch {
	case sought >= 0:
		return 0, nil, fmt.Errorf("a library looks for its module %s", modules[sought])
	case k.lost:
		return 0, nil, errors.New("its parked process died while importing")
	case k.failure != nil, k.hazard != nil && k.taken.Swap(true):
		return 0, nil, k.refusal()
	case k.code.changed():
		return 0, nil, errOutdated
	}

	report, theirs, err := os.Pipe()
	if err != nil {
		return 0, nil, err
	}
	err = sendFiles(k.Socket(), files.Output, files.Socket, files.Lifeline, theirs)
	_ = theirs.Close()
	if err == nil && k.hazard != nil {
		_ = report.Close()
		return k.PID(), k.Wait, nil
	}
	lines := bufio.NewReader(report)
	if err == nil {
		// Killed, and not just given up on, or it could yet fork a second owner of the files.
		stuck := time.AfterFunc(forkPatience, k.Close)
		_, err = fmt.Fscanf(lines, "started %d\n", &pid)
		stuck.Stop()
	}
	if err != nil {
		_ = report.Close()
		return 0, nil, errOutdated
	}
	return pid, func() error {
		defer report.Close()
		var status uint32
		if _, err := fmt.Fscanf(lines, "ended %d\n", &status); err != nil {
			awaitOrphan(pid)
			return backend.Interrupted(errors.New("its status was lost with its parked process"))
		}
		return exitError(status)
	}, nil
}
