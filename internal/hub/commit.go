package hub

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strings"

	"neso/internal/infer"
	"neso/internal/lazy"
)

const (
	maxPageSize = 32 << 20
	maxPages    = 200
	// maxFileSize keeps sums of sizes from overflowing.
	maxFileSize = 1 << 44
)

var (
	sha1Pattern   = lazy.Regexp(`^[0-9a-f]{40}$`)
	sha256Pattern = lazy.Regexp(`^[0-9a-f]{64}$`)
	nextPage      = lazy.Regexp(`<([^>]+)>\s*;\s*rel="?next"?`)
)

// A commit is one state of a repository, so its files agree however long a pull takes.
type commit struct {
	client         *Client
	repository, id string
	// files are by their paths, none of which leads out of a folder.
	files map[string]file
}

// A file is as the hub lists it.
type file struct {
	Path string `json:"path"`
	Size int64  `json:"size"`
	// One is set: the first for a file in LFS, else the second.
	SHA256  string `json:"sha256,omitempty"`
	GitBlob string `json:"git_blob,omitempty"`
}

func (f file) digest() string { return f.SHA256 + f.GitBlob }

func (f file) newHash() hash.Hash {
	if f.SHA256 != "" {
		return sha256.New()
	}
	sum := sha1.New()
	fmt.Fprintf(sum, "blob %d\x00", f.Size)
	return sum
}

func (f file) matches(sum hash.Hash) bool { return hex.EncodeToString(sum.Sum(nil)) == f.digest() }

// resolve finds the commit that a revision names now, and lists its files.
func (c *Client) resolve(ctx context.Context, source Source, say func(string)) (*commit, error) {
	api := c.endpoint.String() + "/api/models/" + source.Repository
	var info struct{ SHA string }
	if _, err := c.getJSON(ctx, api+"/revision/"+url.PathEscape(source.Revision), &info, say); err != nil {
		return nil, err
	}
	if !sha1Pattern().MatchString(info.SHA) {
		return nil, errors.New("the hub names no commit for it; check HF_ENDPOINT, and that the repository is not empty")
	}
	found := &commit{client: c, repository: source.Repository, id: info.SHA, files: map[string]file{}}
	for page, count := api+"/tree/"+info.SHA+"?recursive=true", 0; page != ""; count++ {
		if count == maxPages {
			return nil, errors.New("the repository has too many files to list")
		}
		var entries []struct {
			Type, Path, OID string
			Size            int64
			LFS             *struct{ OID string }
		}
		var err error
		if page, err = c.getJSON(ctx, page, &entries, say); err != nil {
			return nil, err
		}
		for _, e := range entries {
			if e.Type != "file" {
				continue
			}
			if !fs.ValidPath(e.Path) || e.Size < 0 || e.Size > maxFileSize {
				return nil, fmt.Errorf("the hub lists %s, of %d bytes, which no repository can have; check HF_ENDPOINT", infer.Quote(e.Path), e.Size)
			}
			f := file{Path: e.Path, Size: e.Size, GitBlob: e.OID}
			if e.LFS != nil {
				f.SHA256, f.GitBlob = e.LFS.OID, ""
			}
			found.files[f.Path] = f
		}
	}
	return found, nil
}

// getJSON returns the address of the next page, if there is one.
func (c *Client) getJSON(ctx context.Context, address string, into any, say func(string)) (next string, err error) {
	err = retry(ctx, say, func() (bool, error) {
		return false, c.get(ctx, address, 0, func(response *http.Response) error {
			body, err := io.ReadAll(io.LimitReader(response.Body, maxPageSize))
			if err != nil {
				return err
			}
			if json.Unmarshal(body, into) != nil {
				return fmt.Errorf("%s does not answer as a hub does; check HF_ENDPOINT and any proxy", c.endpoint.Host)
			}
			if link := nextPage().FindStringSubmatch(strings.Join(response.Header.Values("Link"), ",")); link != nil {
				page, err := response.Request.URL.Parse(link[1])
				if err != nil {
					return errors.New("the hub's link to the next page of files is not valid")
				}
				// A mirror may pass on a link to the hub itself. Only the cursor is new.
				first, _, _ := strings.Cut(address, "?")
				next = first + "?" + page.RawQuery
			}
			return nil
		})
	})
	return next, err
}

// checkDigest fails for a file whose download could not be verified.
func (c *commit) checkDigest(f file) error {
	switch {
	case sha256Pattern().MatchString(f.SHA256), sha1Pattern().MatchString(f.GitBlob):
		return nil
	case strings.HasPrefix(f.SHA256, "*"):
		// The hub masks checksums from those who may not have the files.
		return c.client.gated()
	default:
		return fmt.Errorf("the hub gives no checksum for %s; check HF_ENDPOINT", infer.Quote(f.Path))
	}
}

func (c *commit) address(f file) string {
	return c.client.endpoint.String() + "/" + c.repository + "/resolve/" + c.id + (&url.URL{Path: "/" + f.Path}).EscapedPath()
}
