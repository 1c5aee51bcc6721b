package access

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// grpcPrefix begins the name of each header that a restriction asks of gRPC.
const grpcPrefix = "triton-grpc-protocol-"

// Restrictions are Triton's: each of its groups of calls may ask for one header's
// value. The zero value restricts nothing. Errors leave the text out, as it holds a secret.
type Restrictions struct {
	byGroup map[string]restriction
}

type restriction struct {
	header  string // in lower case
	value   [sha256.Size]byte
	message string // Triton's words
}

// AddHTTP reads a value of --http-restricted-api.
func (r *Restrictions) AddHTTP(text string) error { return r.add(text, "API", "") }

// AddGRPC reads a value of --grpc-restricted-protocol.
func (r *Restrictions) AddGRPC(text string) error { return r.add(text, "protocol", grpcPrefix) }

func (r *Restrictions) add(text, noun, prefix string) error {
	groups, setting, _ := strings.Cut(text, ":")
	key, value, _ := strings.Cut(setting, "=")
	if !httpguts.ValidHeaderFieldName(key) || value == "" {
		return errors.New("expected GROUP,...:KEY=VALUE, such as model-repository:admin-key=VALUE")
	}
	if r.byGroup == nil {
		r.byGroup = map[string]restriction{}
	}
	known := groupNames()
	for group := range strings.SplitSeq(groups, ",") {
		if !slices.Contains(known, group) {
			return fmt.Errorf("unknown restricted %s before the colon; expected some of %s", noun, strings.Join(known, ", "))
		}
		if _, taken := r.byGroup[group]; taken {
			return fmt.Errorf("restricted %s '%s' can not be specified in multiple config groups; name it once", noun, group)
		}
		r.byGroup[group] = restriction{
			header: strings.ToLower(prefix + key), value: sha256.Sum256([]byte(value)),
			message: fmt.Sprintf("This %s is restricted, expecting header '%s%s'", noun, prefix, key),
		}
	}
	return nil
}

func groupNames() (names []string) {
	for _, need := range requirements {
		if need.group != "" && !slices.Contains(names, need.group) {
			names = append(names, need.group)
		}
	}
	return names
}
