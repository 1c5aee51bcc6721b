// Package cpp holds the source of the library that hosts C++ backends, for the server to compile.
package cpp

import "embed"

// Files are the library's source in host, and the API's declarations in include.
//
//go:embed host include
var Files embed.FS
