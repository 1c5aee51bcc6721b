package cli

import (
	"context"
	"os"

	"neso/internal/lifecycle"
	"neso/internal/observe"
)

func (s *settings) storeFlags() []flag {
	return []flag{
		{name: "download-dir", own: true, arg: "DIR", set: text(&s.Downloads.Dir), help: "where a URL's models go (default ~/.cache/neso)"},
		{name: "download-max-size", own: true, arg: "SIZE", set: size(&s.Downloads.MaxSize), help: "above this, idle models' files are deleted"},
	}
}

// download turns the repositories that are URLs into folders with the named models, or with all,
// for a command that is no server. The folders are the caller's until it calls release.
func (s *settings) download(ctx context.Context, names []string) (release func(), err error) {
	if !s.HasStores() {
		return func() {}, nil
	}
	log := observe.NewLogger(os.Stderr, observe.LogOptions{Info: true, Warning: true, Error: true})
	if err := forbidInspection(); err != nil {
		log.Warn("other processes of this user can read this one's memory and first environment", "error", err)
	}
	if release, err = s.OpenStores(ctx, log); err != nil {
		return nil, err
	}
	models := &s.Engine.Models
	if models.Repositories, err = lifecycle.Download(ctx, *models, names); err != nil {
		release()
		return nil, err
	}
	models.Stores = nil
	return release, nil
}
