package api

import (
	"strings"

	"neso/internal/infer"
)

// FilePrefix begins the key of a load parameter that carries a file.
const FilePrefix = "file:"

// SetLoadParameter adds one parameter of a load call to an override: "config"
// with a string, or a FilePrefix key with bytes.
func SetLoadParameter(override *infer.Override, key string, value any) error {
	if path, ok := strings.CutPrefix(key, FilePrefix); ok {
		content, ok := value.([]byte)
		if !ok {
			return infer.Invalidf("load parameter %s: expected the file's bytes, got %T", infer.Quote(key), value)
		}
		if override.Files == nil {
			override.Files = map[string][]byte{}
		}
		override.Files[path] = content
		return nil
	}
	if key != "config" {
		return infer.Invalidf("unknown load parameter %s: expected 'config' or 'file:VERSION/NAME'", infer.Quote(key))
	}
	text, ok := value.(string)
	if !ok {
		return infer.Invalidf("load parameter 'config': expected a string that holds JSON, got %T", value)
	}
	override.Config = text
	return nil
}
