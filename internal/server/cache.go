package server

import (
	"fmt"

	"neso/internal/cache"
)

// openCache gives the models their response cache, if one is asked for.
func (o *Options) openCache() (closeCache func()) {
	if !o.Cache.Enabled() {
		return func() {}
	}
	// A release pins its runtimes, so its version stands for theirs.
	o.Cache.Build, o.Cache.Log = fmt.Sprintf("%q %q %q", o.Engine.ServerVersion, o.Settings, o.Libraries), o.Log
	o.Engine.Models.Cache = cache.New(o.Cache)
	return o.Engine.Models.Cache.Close
}
