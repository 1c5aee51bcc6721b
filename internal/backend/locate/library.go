// Package locate finds the library of a backend that was built for Triton, where Triton
// would, and says why one cannot be loaded. It only reads files: it loads nothing.
package locate

// A Library is all that a worker needs to load one backend.
type Library struct {
	// Backend is the name in the model's configuration.
	Backend string
	// Path is absolute, and Dir is the folder that was searched, which need not be its own.
	Path, Dir string
	// Host is the path of Neso's libtritonserver.so.
	Host string
	// Settings is the message of TRITONBACKEND_BackendConfig, in JSON.
	Settings string
}
