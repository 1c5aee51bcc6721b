package cli

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"neso/internal/backend/snapshotted"
	"neso/internal/infer"
	"neso/internal/lifecycle"
	"neso/internal/server"
	"neso/internal/snapshot"
)

func (c *storeCommand) build() error {
	wanted, err := c.toBuild()
	if err != nil {
		return err
	}
	baker := c.cache.NewBaker()
	defer baker.Close()
	failures := 0
	for i, w := range wanted {
		name := servedVersion{w.Spec.Name, w.Spec.Version}.String()
		if w.Err != nil {
			name = infer.Quote(w.Spec.Name)
		}
		// The line is begun first, to show what a long wait is for.
		c.printf("[%d/%d] %s: ", i+1, len(wanted), name)
		outcome, err := c.bake(baker, w)
		switch {
		case c.Context().Err() != nil:
			c.printf("\n")
			return errors.New("interrupted")
		case err != nil:
			failures++
			outcome = "failed: " + err.Error()
		}
		c.printf("%s\n", outcome)
	}
	store := c.cache.Store()
	if failures > 0 {
		return fmt.Errorf("could not build %s", counted(failures, "snapshot"))
	}
	c.printf("%s holds %s\n", store.Options().Dir, snapshot.FormatSize(store.Size()))
	return nil
}

func (c *storeCommand) toBuild() ([]lifecycle.Wanted, error) {
	if !c.hasRepository() {
		return nil, errors.New("no models to build: name their folder with --model-repository DIR")
	}
	wanted, err := lifecycle.Survey(c.Engine.Models)
	if err != nil {
		return nil, err
	}
	if len(wanted) == 0 {
		return nil, errors.New("no models to build: --model-repository names the folder that holds a folder for each model")
	}
	for _, name := range c.names {
		if !slices.ContainsFunc(wanted, func(w lifecycle.Wanted) bool { return w.Spec.Name == name }) {
			return nil, fmt.Errorf("the repository has no model %s", infer.Quote(name))
		}
	}
	return slices.DeleteFunc(wanted, func(w lifecycle.Wanted) bool {
		return len(c.names) > 0 && !slices.Contains(c.names, w.Spec.Name)
	}), nil
}

func (c *storeCommand) bake(baker *snapshotted.Baker, w lifecycle.Wanted) (outcome string, err error) {
	if server.IsPython(w.Backend) {
		return "skipped: a Python model builds its own as it loads", nil
	}
	b, ok := w.Backend.(*snapshotted.Backend)
	if !ok {
		return "skipped: its backend has no snapshots", w.Err
	}
	began := time.Now()
	built, err := baker.Bake(c.Context(), b, w.Spec)
	switch {
	case hasNoSnapshot(err):
		return "skipped: " + err.Error(), nil
	case built.Fresh:
		return fmt.Sprintf("built %s in %v", snapshot.FormatSize(built.Size), time.Since(began).Round(time.Millisecond)), nil
	default:
		return "up to date, " + snapshot.FormatSize(built.Size), err
	}
}
