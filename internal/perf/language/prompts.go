package language

import (
	"cmp"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
)

// MostTokens bounds a length.
const MostTokens = 1 << 22

// vocabulary has words so common that each is one token to nearly any tokenizer. They are equally
// long, so that they are equally many tokens to one that goes by bytes.
const vocabulary = " able area back ball bank base best blue body book call card care case city club code cold come cost" +
	" dark data deal deep door down draw drop east easy edge face fact fall farm fast feel file film find" +
	" fire fish five food foot form four free full game give goal gold good grow hair half hand hard head" +
	" help high hold home hope hour idea join keep kind king know land last late lead left life line list" +
	" live long look love main make mind move name near need next note open page park part plan play read" +
	" real rest ring road rock room rule safe ship show side sign size song star step stop talk team test" +
	" time town tree turn view walk wall week"

const (
	wordBytes = len(" word")
	// fewestWords give two million different prompts.
	fewestWords = 3
)

// A scale turns words into the tokens that a server counts, and back.
type scale struct{ perWord, overhead float64 }

func (s scale) tokens(words int) int { return int(math.Round(s.overhead + s.perWord*float64(words))) }

func (s scale) words(tokens int) int {
	return max(int(math.Round((float64(tokens)-s.overhead)/s.perWord)), fewestWords)
}

// A source hands out requests to all callers. Made-up prompts differ from their first words on.
type source struct {
	options  Options
	scale    scale
	prefixes []string

	mu             sync.Mutex
	lengths, words *rand.Rand
	sent           int
}

func newSource(o Options) *source {
	wordSeed := o.Seed
	if !o.Repeatable {
		wordSeed = rand.Uint64()
	}
	return &source{options: o, lengths: rand.New(rand.NewPCG(o.Seed, 0)), words: rand.New(rand.NewPCG(wordSeed, 1))}
}

// setScale must come before next.
func (s *source) setScale(to scale) {
	s.scale = to
	for range s.options.Prefixes {
		s.prefixes = append(s.prefixes, s.madeUp(scale{perWord: to.perWord}.words(s.options.PrefixTokens))+" ")
	}
}

func (s *source) next(rows int) request {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := request{prompts: make([]string, rows)}
	if s.options.Output.Mean > 0 {
		r.maxTokens = s.draw(s.options.Output)
	}
	for i := range r.prompts {
		if len(s.prefixes) > 0 {
			r.prompts[i] = s.prefixes[s.lengths.IntN(len(s.prefixes))]
		}
		if given := s.options.Prompts; len(given) > 0 {
			prompt := given[s.sent%len(given)]
			r.prompts[i] += prompt.Text
			if r.maxTokens > 0 {
				r.maxTokens = cmp.Or(prompt.OutputTokens, r.maxTokens)
			}
		} else {
			r.prompts[i] += s.madeUp(s.scale.words(s.draw(s.options.Prompt)))
		}
		s.sent++
	}
	return r
}

func (s *source) draw(l Length) int {
	return min(max(l.Mean+int(math.Round(s.lengths.NormFloat64()*float64(l.StdDev))), 1), MostTokens)
}

func (s *source) madeUp(words int) string {
	var text strings.Builder
	text.Grow(words * wordBytes)
	for range words {
		at := wordBytes * s.words.IntN(len(vocabulary)/wordBytes)
		text.WriteString(vocabulary[at : at+wordBytes])
	}
	return text.String()[1:]
}
