package generator

import "sync"

// A vocabulary is the part of llama.Vocabulary that generation needs.
type vocabulary interface {
	Size() int
	Piece(token int32) string
	Ends(token int32) bool
	Special(token int32) bool
}

type entry struct {
	piece         string
	ends, special bool
}

// A lexicon adds tables of the whole vocabulary. Each takes milliseconds to make, and so
// waits for a request that needs it.
type lexicon struct {
	vocabulary
	entries func() []entry
	endings func() []int32
	markup  func() map[string]int32
}

func newLexicon(v vocabulary) *lexicon {
	l := &lexicon{vocabulary: v}
	l.entries = sync.OnceValue(func() []entry {
		entries := make([]entry, v.Size())
		for token := range entries {
			entries[token] = l.entry(int32(token))
		}
		return entries
	})
	l.endings = sync.OnceValue(func() (tokens []int32) {
		for token := range int32(v.Size()) {
			if v.Ends(token) {
				tokens = append(tokens, token)
			}
		}
		return tokens
	})
	l.markup = sync.OnceValue(func() map[string]int32 {
		tokens := map[string]int32{}
		for token, e := range l.entries() {
			if e.piece != "" && e.piece[0] == '<' {
				tokens[e.piece] = int32(token)
			}
		}
		return tokens
	})
	return l
}

func (l *lexicon) entry(token int32) entry {
	return entry{l.Piece(token), l.Ends(token), l.Special(token)}
}

// find looks up a token such as <think>.
func (l *lexicon) find(text string) (int32, bool) {
	token, ok := l.markup()[text]
	return token, ok
}
