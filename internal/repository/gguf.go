package repository

import "neso/internal/lazy"

// GGUFFile is a language model's default name within its version folder.
const GGUFFile = "model.gguf"

var ggufPart = lazy.Regexp(`^model-\d{5}-of-\d{5}\.gguf$`)

// IsGGUFPart reports whether name is one of the files that GGUFFile has been split into.
func IsGGUFPart(name string) bool { return ggufPart().MatchString(name) }
