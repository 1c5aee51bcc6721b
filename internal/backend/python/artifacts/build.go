package artifacts

import (
	"context"
	"errors"
	"fmt"
	"time"

	"neso/internal/infer"
	"neso/internal/snapshot"
)

var (
	errAbandoned  = errors.New("the build function raised")
	errUnstorable = errors.New("it cannot be pickled and loaded")
	errRefused    = errors.New("an earlier build could not be kept")
)

// A build is a store transaction that spans two calls of a worker.
type build struct {
	writable chan string // the folder to fill, unless done comes first
	written  chan report
	done     chan struct{}
	dir      string // set before done closes: the entry's, or empty if there is none
}

// begin waits, in the background, for any other builder. ctx ends if the worker dies.
func (m *model) begin(ctx context.Context, args openArgs, src *snapshot.Source) *build {
	b := &build{writable: make(chan string), written: make(chan report, 1), done: make(chan struct{})}
	started := m.background(func() {
		defer close(b.done)
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(m.life, cancel)()
		if err := m.refusal(src); err != nil {
			m.reportFailure(args.Key, src, err)
			return
		}
		began := time.Now()
		entry, made, err := m.store.Build(ctx, snapshot.Build{
			Label:  snapshot.Label{Model: m.spec.Name, Version: m.spec.Version, Key: &args.Key},
			Recipe: func() (snapshot.Recipe, error) { return m.recipe(args) },
			Write:  func(dir string) error { return m.await(ctx, b, dir, src) },
		})
		switch {
		case err != nil:
			if ctx.Err() == nil {
				m.reportFailure(args.Key, src, err)
			}
			return
		case made:
			entry.MarkVerified() // its checksums have just been taken
			m.store.Count(snapshot.Built)
			m.spec.Log.Info("built a snapshot", "key", args.Key, "size", snapshot.FormatSize(entry.Size()), "took", time.Since(began).Round(time.Millisecond))
		default:
			m.store.Count(snapshot.Present)
		}
		b.dir = m.hold(entry, args.Key)
	})
	if !started {
		close(b.done)
	}
	return b
}

func (m *model) refusal(src *snapshot.Source) error {
	if reason, ok := m.store.Refused(src.Stamp); ok {
		return fmt.Errorf("%w: %s", errRefused, reason)
	}
	return nil
}

// await has the worker fill dir. It runs under the build's lock, so whoever is next in
// line finds a refusal, and does not wait in turn for a build that cannot be kept.
func (m *model) await(ctx context.Context, b *build, dir string, src *snapshot.Source) error {
	if err := m.refusal(src); err != nil {
		return err
	}
	m.mu.Lock()
	m.builds[dir] = b
	m.mu.Unlock()
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.builds, dir)
	}()
	b.writable <- dir

	var r report
	select {
	case r = <-b.written:
	case <-ctx.Done():
		return ctx.Err()
	}
	switch {
	case r.Abandoned:
		return errAbandoned
	case r.Error == "":
		return nil
	case r.Errno != 0:
		return r.Errno
	case r.Passing:
		return errors.New(r.Error)
	}
	err := fmt.Errorf("%w: %s", errUnstorable, r.Error)
	m.store.Refuse(src.Stamp, snapshot.Refusal{Reason: err.Error()})
	return err
}

// commit ends a build, and returns the entry's folder, which is empty if the store has none.
func (m *model) commit(_ context.Context, r report) (any, error) {
	m.mu.Lock()
	b := m.builds[r.Dir]
	delete(m.builds, r.Dir)
	m.mu.Unlock()
	if b == nil {
		return nil, infer.Invalidf("no snapshot is being built in %s", infer.Quote(r.Dir))
	}
	b.written <- r
	<-b.done
	return b.dir, nil
}

func (m *model) reportFailure(key string, src *snapshot.Source, err error) {
	event, topic := snapshot.Failed, string(src.Stamp)
	tooLarge, isTooLarge := errors.AsType[*snapshot.TooLargeError](err)
	switch {
	case errors.Is(err, errAbandoned):
		m.store.Count(event)
		return
	case errors.Is(err, errRefused):
		m.warn(key, topic, err)
		return
	case isTooLarge:
		m.store.Refuse(src.Stamp, snapshot.Refusal{Reason: err.Error(), Needs: tooLarge.Size})
		event = snapshot.Unsupported
	case errors.Is(err, errUnstorable):
		event = snapshot.Unsupported
	case errors.Is(err, snapshot.ErrUnwritable), errors.Is(err, snapshot.ErrUntrusted):
		event, topic = snapshot.NoRoom, "the store"
	case errors.Is(err, snapshot.ErrChanged):
		topic = m.spec.VersionDir // a model that writes to its folder has a new stamp each time
	}
	m.store.Count(event)
	m.warn(key, topic, err)
}
