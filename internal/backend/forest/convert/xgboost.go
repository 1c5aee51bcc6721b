package convert

import (
	"bytes"
	"encoding/binary"
	"slices"

	"neso/internal/lazy"
	"neso/internal/native/treelite"
)

const codesNote = "it was trained on a data frame's categories, whose names are not served: " +
	"send each as its position among the categories that its column had in training"

var (
	jsonEncoder    = lazy.Regexp(`"cats"\s*:\s*\{\s*"enc"`)
	jsonCategories = lazy.Regexp(`"values"\s*:\s*\[\s*[-\d]`)
)

// hideEncoder renames the table by which XGBoost 3.1 and later recode a data frame's categories.
// Treelite refuses a model that has one, although XGBoost does not apply it to an array either.
// The new name is that of a neighbour which Treelite passes over.
func hideEncoder(content []byte, format treelite.Format) ([]byte, mending) {
	const name, ignored = "cats", "gbtree_model_param"
	var from, to []byte
	var at int
	var hasCategories bool
	if format == treelite.XGBoostJSON {
		from, to = []byte(`"`+name+`"`), []byte(`"`+ignored+`"`)
		found := jsonEncoder().FindIndex(content)
		if found == nil {
			return content, mending{}
		}
		at = found[0]
		hasCategories = jsonCategories().Match(content[at:])
	} else {
		from, to = ubjsonKey(name), ubjsonKey(ignored)
		if at = bytes.Index(content, slices.Concat(from, []byte("{"), ubjsonKey("enc"))); at < 0 {
			return content, mending{}
		}
		hasCategories = ubjsonHasCategories(content[at:])
	}
	var mend mending
	if hasCategories {
		mend.notes = []string{codesNote}
	}
	return slices.Concat(content[:at], to, content[at+len(from):]), mend
}

func ubjsonKey(name string) []byte {
	return append(binary.BigEndian.AppendUint64([]byte("L"), uint64(len(name))), name...)
}

// ubjsonHasCategories looks for a column whose values are a typed array, [$T#L and a count, that is not empty.
func ubjsonHasCategories(encoder []byte) bool {
	for {
		var found bool
		if _, encoder, found = bytes.Cut(encoder, append(ubjsonKey("values"), "[$"...)); !found || len(encoder) < 11 {
			return false
		}
		if binary.BigEndian.Uint64(encoder[3:]) > 0 {
			return true
		}
	}
}
