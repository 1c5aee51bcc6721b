package bucket

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"neso/internal/lazy"
)

// The schemes, as Triton spells them.
const (
	S3    = "s3"
	GCS   = "gs"
	Azure = "as"
)

var (
	validBucket  = lazy.Regexp(`^[A-Za-z0-9$][A-Za-z0-9._-]*$`)
	validAccount = lazy.Regexp(`^[a-z0-9]+(\.[a-z0-9.-]+)?$`)
	validHost    = lazy.Regexp(`^([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(:\d{1,5})?$`)

	forms = map[string]string{
		S3:    "s3://BUCKET/PATH or s3://[https://]HOST:PORT/BUCKET/PATH",
		GCS:   "gs://BUCKET/PATH",
		Azure: "as://ACCOUNT/CONTAINER/PATH",
	}
)

// A Location is a folder in an object store.
type Location struct {
	Scheme   string
	Endpoint string // of an S3 server that the URL names, with its protocol
	Account  string // Azure's, or the host name that begins with it
	Bucket   string
	Prefix   string // empty, or ending in a slash
}

// IsURL reports whether a repository is meant for Parse, and not a local folder.
func IsURL(repository string) bool { return strings.Contains(repository, "://") }

// Parse reads Triton's forms of URL. They have no escapes: the path is the objects' prefix as it stands.
func Parse(url string) (Location, error) {
	scheme, rest, _ := strings.Cut(url, "://")
	rest, protocol := cutProtocol(rest)
	parts := slices.DeleteFunc(strings.Split(rest, "/"), func(part string) bool { return part == "" })
	// These errors do not repeat the URL.
	switch authority, _, _ := strings.Cut(rest, "/"); {
	case forms[scheme] == "":
		return Location{}, errors.New("a model repository is a folder, or a URL that begins with s3://, gs:// or as://")
	case strings.Contains(authority, "@") || strings.Contains(rest, "?"):
		return Location{}, fmt.Errorf("a %s:// URL takes no password or query; give credentials in the environment, or in the file that %s names", scheme, credentialsVariable)
	}
	shift := func() (part string) {
		if len(parts) > 0 {
			part, parts = parts[0], parts[1:]
		}
		return part
	}
	l, valid := Location{Scheme: scheme}, protocol == ""
	switch {
	case scheme == Azure:
		l.Account = shift()
		valid = valid && validAccount().MatchString(l.Account)
	case scheme == S3 && len(parts) > 0 && (protocol != "" || strings.Contains(parts[0], ":")):
		host := shift()
		l.Endpoint, valid = cmp.Or(protocol, "http://")+host, validHost().MatchString(host)
	}
	if l.Bucket = shift(); len(parts) > 0 {
		l.Prefix = strings.Join(parts, "/") + "/"
	}
	if !valid || !validBucket().MatchString(l.Bucket) || !fs.ValidPath(l.Prefix+"x") {
		return Location{}, fmt.Errorf("a model repository's URL is not of the form %s", forms[scheme])
	}
	return l, nil
}

func cutProtocol(text string) (rest, protocol string) {
	for _, protocol := range []string{"http://", "https://"} {
		if rest, ok := strings.CutPrefix(text, protocol); ok {
			return rest, protocol
		}
	}
	return text, ""
}

// String is the shortest URL of the location.
func (l Location) String() string {
	url := l.Scheme + "://"
	if host, plain := strings.CutPrefix(l.Endpoint, "http://"); plain && validHost().FindStringSubmatch(host)[2] != "" {
		url += host + "/"
	} else if first := l.Endpoint + l.Account; first != "" {
		url += first + "/"
	}
	return strings.TrimSuffix(url+l.Bucket+"/"+l.Prefix, "/")
}
