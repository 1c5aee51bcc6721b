// Package hub fetches models from the Hugging Face hub into a model repository.
package hub

import (
	"fmt"
	"strings"

	"neso/internal/infer"
	"neso/internal/lazy"
)

const (
	scheme          = "hf://"
	defaultRevision = "main"
)

// A Source is what the user asked for.
type Source struct {
	// Repository is OWNER/REPO.
	Repository string
	Revision   string
	// Choice is a file, a folder or a quantisation. Empty leaves it to Pull.
	Choice string
}

// A revision ends at the first slash, except for the hub's own refs. Any other
// slash in it is written %2F, as in the hub's addresses.
var sourcePattern = lazy.Regexp(`^` + scheme + `(\w[\w.-]*/\w[\w.-]*)(?:@(refs/(?:pr|convert)/[^/:]+|[^/:]+))?(?:[/:](.*))?$`)

var pagePattern = lazy.Regexp(`^(?:https://(?:huggingface|hf)\.co/)?(\w[\w.-]*/\w[\w.-]*)(?:/(?:blob|tree|resolve)/([^?]+))?`)

// ParseSource reads hf://OWNER/REPO[@REVISION][/CHOICE].
func ParseSource(text string) (Source, error) {
	parts := sourcePattern().FindStringSubmatch(text)
	if parts == nil {
		fix := "write " + scheme + "OWNER/REPO[@REVISION][/FILE]"
		if page := pagePattern().FindStringSubmatch(text); page != nil {
			fix = "write " + infer.Quote(strings.TrimSuffix(scheme+page[1]+"@"+page[2], "@"))
		}
		return Source{}, fmt.Errorf("%s does not name a model on the hub; %s", infer.Quote(text), fix)
	}
	source := Source{parts[1], strings.NewReplacer("%2F", "/", "%2f", "/").Replace(parts[2]), strings.Trim(parts[3], "/")}
	if source.Revision == "" {
		source.Revision = defaultRevision
	}
	return source, nil
}

func (s Source) String() string {
	text := scheme + s.Repository
	if s.Revision != defaultRevision {
		text += "@" + strings.ReplaceAll(s.Revision, "/", "%2F")
	}
	if s.Choice != "" {
		text += "/" + s.Choice
	}
	return text
}
