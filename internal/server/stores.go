package server

import (
	"context"
	"log/slog"
	"os"
	"slices"

	"neso/internal/bucket"
	"neso/internal/mirror"
)

// HasStores reports whether any repository is a URL.
func (o *Options) HasStores() bool {
	return slices.ContainsFunc(o.Engine.Models.Repositories, bucket.IsURL)
}

// OpenStores opens the repositories that are URLs, and then takes their secrets out of the
// environment, so that no child inherits them. It must come before any child is started.
func (o *Options) OpenStores(ctx context.Context, log *slog.Logger) (closeAll func(), err error) {
	stores := map[string]*mirror.Mirror{}
	closeAll = func() {
		for _, store := range stores {
			store.Close()
		}
	}
	models := &o.Engine.Models
	models.Repositories, o.Downloads.Log = slices.Clone(models.Repositories), log
	var secrets []string
	for i, url := range models.Repositories {
		if !bucket.IsURL(url) {
			continue
		}
		location, err := bucket.Parse(url)
		name := location.String()
		if err == nil && stores[name] == nil {
			var store *mirror.Mirror
			if store, err = mirror.Open(ctx, url, o.Downloads); err == nil {
				stores[name] = store
			}
		}
		if err != nil {
			closeAll()
			return nil, err
		}
		models.Repositories[i], secrets = name, append(secrets, bucket.SecretVariables(location.Scheme)...)
	}
	for _, name := range secrets {
		_ = os.Unsetenv(name) // it never fails on Unix
	}
	models.Stores = stores
	return closeAll, nil
}
