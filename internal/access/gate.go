package access

import (
	"bytes"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"slices"
	"strings"
)

// KeyHeaders carry an API key: the first after "Bearer", and the second bare.
var KeyHeaders = [...]string{"authorization", "x-api-key"}

// Headers are a request's. Peek takes a name in lower case.
type Headers interface {
	Peek(name string) []byte
}

// A Reason is why a request was denied. Each protocol has a status for each.
type Reason uint8

// The reasons.
const (
	NoKey Reason = iota
	NoRight
	Restricted
	NotDeclared
)

// A Denial is for the client. It repeats nothing that the client sent.
type Denial struct {
	Reason  Reason
	Message string
}

// A Gate stands before one protocol. A request must satisfy both its keys and its
// restrictions. A protocol that has neither has a nil Gate, and skips Check.
type Gate struct {
	keys         *Keys
	restrictions Restrictions
}

// NewGate returns nil if there is nothing to check. keys may be nil.
func NewGate(keys *Keys, restrictions Restrictions) *Gate {
	if keys == nil && len(restrictions.byGroup) == 0 {
		return nil
	}
	return &Gate{keys, restrictions}
}

// Check returns nil if a request with these headers may take the action.
func (g *Gate) Check(action Action, headers Headers) *Denial {
	if action == Undeclared {
		return &Denial{NotDeclared, "this server does not offer that call"}
	}
	need := requirements[action]
	if g.keys != nil && need.anyOf != 0 {
		switch held := g.held(headers); {
		case held == 0:
			return &Denial{NoKey, "the API key is missing or not valid; send one as 'Authorization: Bearer KEY'"}
		case held&need.anyOf == 0:
			return &Denial{NoRight, fmt.Sprintf("this call needs an API key with the right %v", need.anyOf)}
		}
	}
	if r, ok := g.restrictions.byGroup[need.group]; ok {
		// Digests have one length, so the time does not tell the value's.
		if sent := sha256.Sum256(headers.Peek(r.header)); subtle.ConstantTimeCompare(sent[:], r.value[:]) == 0 {
			return &Denial{Restricted, r.message}
		}
	}
	return nil
}

// LacksKey reports whether keys are needed and these headers hold no valid one.
func (g *Gate) LacksKey(headers Headers) bool { return g.keys != nil && g.held(headers) == 0 }

func (g *Gate) held(headers Headers) (rights Rights) {
	if scheme, key, _ := bytes.Cut(headers.Peek(KeyHeaders[0]), []byte(" ")); bytes.EqualFold(scheme, []byte("bearer")) {
		rights = g.keys.rightsOf(bytes.TrimSpace(key))
	}
	return rights | g.keys.rightsOf(headers.Peek(KeyHeaders[1]))
}

// Guards reports whether only a client with a secret may take the action. g may be nil.
func (g *Gate) Guards(action Action) bool {
	if g == nil {
		return false
	}
	need := requirements[action]
	_, restricted := g.restrictions.byGroup[need.group]
	return restricted || g.keys != nil && need.anyOf != 0
}

// Consumes reports whether a header holds a secret of this server's, which no model
// may be given. g may be nil.
func (g *Gate) Consumes(header string) bool {
	if g == nil {
		return false
	}
	header = strings.ToLower(header)
	for _, r := range g.restrictions.byGroup {
		if r.header == header {
			return true
		}
	}
	return g.keys != nil && slices.Contains(KeyHeaders[:], header)
}

// IsCredential reports whether a header must stay out of logs and traces. g may be nil.
func (g *Gate) IsCredential(header string) bool { return IsCredential(header) || g.Consumes(header) }

// IsCredential reports whether a header is one that holds a secret on any server.
func IsCredential(header string) bool {
	header = strings.ToLower(header)
	return slices.Contains(KeyHeaders[:], header) || header == "proxy-authorization" || header == "cookie" ||
		strings.HasPrefix(header, grpcPrefix)
}
