package snapshotted

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"

	"google.golang.org/protobuf/proto"

	"neso/internal/backend"
	"neso/internal/pb"
	"neso/internal/snapshot"
)

// Work is the child's side: it does its parent's jobs until the parent or ctx is
// done. open makes the backends from Options.Setup. The process should exit
// afterwards, since a job may still be running.
func Work[Setup any](ctx context.Context, open func(Setup) map[string]backend.Backend) error {
	jobs := json.NewDecoder(os.Stdin)
	var hello greeting
	var setup Setup
	if err := errors.Join(jobs.Decode(&hello), json.Unmarshal(hello.Setup, &setup)); err != nil {
		return fmt.Errorf("only a server runs this command: %w", err)
	}
	settleIn(hello.Idle)
	store, err := openStore(hello.Store)
	if err != nil {
		return err
	}
	w := worker{store, open(setup), hello.Idle}
	done := make(chan error, 1)
	go func() { done <- w.serve(jobs, json.NewEncoder(os.NewFile(replyFD, "replies"))) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return nil
	}
}

type worker struct {
	store    *snapshot.Store
	backends map[string]backend.Backend
	// besideServer is set if running out of memory could harm a server.
	besideServer bool
}

// serve never cancels a job. The store is made for a builder that just dies.
func (w worker) serve(jobs *json.Decoder, replies *json.Encoder) error {
	for ctx := context.Background(); ; {
		var j job
		err := jobs.Decode(&j)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		var r reply
		if j.Build != nil {
			r.Built, err = w.build(ctx, j.Build)
		} else {
			err = snapshot.VerifyFiles(ctx, j.Verify.Dir, j.Verify.Files)
		}
		if err != nil {
			r = failure(err)
		}
		if err := replies.Encode(r); err != nil {
			return err
		}
	}
}

func (w worker) build(ctx context.Context, j *buildJob) (Built, error) {
	spec := backend.Spec{
		Name: j.Name, Version: j.Version, Dir: j.Dir, VersionDir: j.VersionDir, Config: &pb.ModelConfig{},
		Log: slog.New(slog.DiscardHandler), // a load gives the same warnings
	}
	if err := proto.Unmarshal(j.Config, spec.Config); err != nil {
		return Built{}, err
	}
	b, _ := w.backends[j.Backend].(backend.Snapshotter) // as the parent found it
	_, streams := b.(backend.Converter)
	entry, fresh, err := w.store.Build(ctx, snapshot.Build{
		Compact: streams,
		Label:   snapshot.Label{Model: j.Name, Version: j.Version},
		Recipe:  func() (snapshot.Recipe, error) { return b.Recipe(ctx, spec) },
		Write: func(dir string) error {
			if w.besideServer && !streams {
				if err := checkMemory(os.DirFS("/"), j.SourceSize); err != nil {
					return err
				}
			}
			return b.BuildSnapshot(ctx, spec, dir)
		},
	})
	if err != nil {
		return Built{}, err
	}
	defer entry.Release()
	return Built{fresh, entry.Size()}, nil
}
