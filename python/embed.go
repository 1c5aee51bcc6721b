// Package python holds the worker's Python source, for the server to write out.
package python

import "embed"

// Files are the modules, as they lie on sys.path.
//
//go:embed neso/*.py neso/convert/*.py neso/frameworks/*.py triton_python_backend_utils/*.py c_python_backend_utils/*.py
var Files embed.FS
