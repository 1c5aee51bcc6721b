package access

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/text/encoding"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// KeysVariable holds what a key file does, with semicolons for line breaks.
	KeysVariable = "NESO_API_KEYS"
	// minKeyLength stands in for a limit on guesses.
	minKeyLength = 16
	// digestPrefix marks a key that is given as its SHA-256.
	digestPrefix = "sha256:"
)

// A key is kept only as its digest.
type key struct {
	digest [sha256.Size]byte
	rights Rights
}

// Keys are the API keys in force. They are safe for concurrent use.
type Keys struct {
	fixed   []key // the environment's
	file    *source
	current atomic.Pointer[[]key]
}

// OpenKeys reads the keys in a file and in the value of [KeysVariable]. If both are
// empty strings it returns nil.
func OpenKeys(file, variable string, log *slog.Logger) (*Keys, error) {
	if file == "" && variable == "" {
		return nil, nil
	}
	fixed, err := parseKeys(strings.ReplaceAll(variable, ";", "\n"), "entry")
	if err != nil {
		return nil, fmt.Errorf("%s: %w", KeysVariable, err)
	}
	k := &Keys{fixed: fixed}
	k.current.Store(&fixed)
	if file != "" {
		k.file = &source{what: "API keys", paths: []string{file}, log: log, apply: k.apply}
		if err := k.file.open(); err != nil {
			return nil, err
		}
	}
	if k.Len() == 0 {
		return nil, errors.New("there are no API keys, so nobody could call the server; write one on a line with its rights, such as 'KEY infer,read'")
	}
	return k, nil
}

// apply takes a file with no keys too, since that is how the last one is revoked.
func (k *Keys) apply(contents [][]byte) error {
	text, _, err := transform.Bytes(textunicode.BOMOverride(encoding.Nop.NewDecoder()), contents[0])
	var keys []key
	if err == nil {
		keys, err = parseKeys(string(text), "line")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", k.file.paths[0], err)
	}
	keys = append(keys, k.fixed...)
	k.current.Store(&keys)
	return nil
}

// Len is the number of keys in force.
func (k *Keys) Len() int { return len(*k.current.Load()) }

// Watch follows the file until ctx ends.
func (k *Keys) Watch(ctx context.Context) {
	if k.file != nil {
		k.file.watch(ctx)
	}
}

// rightsOf compares with every key, so its time tells nothing of which matched, or how nearly.
func (k *Keys) rightsOf(sent []byte) (rights Rights) {
	// A key that is given as a digest has not had its length checked.
	if len(sent) < minKeyLength {
		return 0
	}
	digest, keys := sha256.Sum256(sent), *k.current.Load()
	for i := range keys {
		rights |= keys[i].rights * Rights(subtle.ConstantTimeCompare(digest[:], keys[i].digest[:]))
	}
	return rights
}

// parseKeys reads lines of KEY RIGHT,... The key comes first, so that a line which is cut
// short can only lose rights. Errors give a line's number and none of its text.
func parseKeys(text, unit string) ([]key, error) {
	var keys []key
	lineOf := map[[sha256.Size]byte]int{}
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n") {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(strings.ReplaceAll(line, ",", " "))
		if len(words) == 0 {
			continue
		}
		k, err := parseKey(words[0], words[1:])
		if first, repeated := lineOf[k.digest]; err == nil && repeated {
			err = fmt.Errorf("it has the key of %s %d; give a key all its rights in one place", unit, first)
		}
		if err != nil {
			return nil, fmt.Errorf("%s %d: %w", unit, i+1, err)
		}
		keys, lineOf[k.digest] = append(keys, k), i+1
	}
	return keys, nil
}

func parseKey(secret string, rights []string) (k key, err error) {
	const form = "expected a key, a space, and some of infer, read and control, such as 'KEY infer,read'"
	for _, name := range rights {
		bit := slices.Index(rightNames[:], strings.ToLower(name))
		if bit < 0 {
			return k, errors.New("a word after the key is not a right; " + form)
		}
		k.rights |= 1 << bit
	}
	digits, hashed := strings.CutPrefix(secret, digestPrefix)
	switch {
	case k.rights == 0:
		return k, errors.New("the key has no rights; " + form)
	case hashed:
		digest, err := hex.DecodeString(digits)
		if err != nil || len(digest) != sha256.Size {
			return k, fmt.Errorf("expected %s and 64 hexadecimal digits", digestPrefix)
		}
		k.digest = [sha256.Size]byte(digest)
	case strings.ContainsFunc(secret, notInToken):
		return k, errors.New("a key may have only letters, digits and -._~+/=, and no quotes around it")
	case len(secret) < minKeyLength:
		return k, fmt.Errorf("a key needs at least %d characters; 'openssl rand -hex 32' makes one", minKeyLength)
	default:
		k.digest = sha256.Sum256([]byte(secret))
	}
	return k, nil
}

// notInToken follows the grammar of a bearer token.
func notInToken(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("-._~+/=", r)
}
