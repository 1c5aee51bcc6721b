package generator

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"neso/internal/llm"
)

// A Request asks for Sampling.N continuations of a prompt.
type Request struct {
	Prompt []int32
	// Sampling.Structure is not read: Grammar is the same in GBNF, or empty.
	Sampling llm.Sampling
	Grammar  string
	// Arrival is when the server got the request. Zero is now.
	Arrival time.Time
	// Whole asks for a single update, at the end.
	Whole bool
}

// A Delta is what one choice has gained since the last.
type Delta struct {
	// Text is whole characters, and may be empty while a stop string is in doubt.
	Text   string
	Tokens int
	// Steps has one for each token, if Sampling.Logprobs is set. So is CumulativeLogprob,
	// which covers the whole choice.
	Steps             []llm.Step
	CumulativeLogprob float64
	// Finish is llm.Stopped or llm.OutOfTokens from a choice's end on, and empty before.
	Finish string
}

// An Update has a Delta for each choice, in order. Some may hold nothing new.
type Update struct {
	Choices []Delta
	// CachedTokens is how many of the prompt's tokens were found in the KV cache.
	CachedTokens int
	// Done marks the last update.
	Done bool
}

// maxUnread is how many tokens of each choice may wait for a reader.
const maxUnread = 128

// A job is a request in flight: the mailbox between the scheduler and the caller's goroutine.
type job struct {
	Request
	sequences []*sequence
	// ended is set when no more tokens are wanted.
	ended  atomic.Bool
	unread atomic.Int64
	// news wakes the reader.
	news chan struct{}

	mu         sync.Mutex // guards the rest
	deltas     []Delta
	texts      [][]byte
	begun      bool
	cached     int
	unfinished int
	// done follows the last token once that has been tallied.
	done bool
	err  error
}

func newJob(r Request) *job {
	n := r.Sampling.N
	return &job{Request: r, news: make(chan struct{}, 1), deltas: make([]Delta, n), texts: make([][]byte, n), unfinished: n}
}

// begin reports whether this is the first of the job's sequences to get a slot.
func (j *job) begin(cached int) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.begun {
		return false
	}
	j.begun, j.cached = true, cached
	return true
}

// post adds a token to a choice. step may be nil.
func (j *job) post(index int, text []byte, step llm.Step, finish string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	d := &j.deltas[index]
	j.texts[index] = append(j.texts[index], text...)
	d.Tokens++
	if step != nil {
		d.Steps = append(d.Steps, step)
		d.CumulativeLogprob += float64(max(step[0].Logprob, llm.LeastLogprob))
	}
	if d.Finish = finish; finish != "" {
		j.unfinished--
	}
	j.unread.Add(1)
}

// announce wakes the reader if it has something to read.
func (j *job) announce() {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.done = j.unfinished == 0; j.done || !j.Whole && j.unread.Load() > 0 {
		signal(j.news)
	}
}

func (j *job) fail(err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.err == nil && !j.done {
		j.err = err
	}
	j.ended.Store(true)
	signal(j.news)
}

func (j *job) backedUp() bool { return !j.Whole && j.unread.Load() >= int64(maxUnread*j.Sampling.N) }

// take empties the mailbox. The update has no choices if there was nothing in it.
func (j *job) take() (u Update, wasBackedUp bool, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.err != nil || j.unread.Load() == 0 || j.unfinished == 0 && !j.done {
		return u, false, j.err
	}
	wasBackedUp = j.backedUp()
	j.unread.Store(0)
	u = Update{Choices: slices.Clone(j.deltas), CachedTokens: j.cached, Done: j.done}
	for i := range j.deltas {
		u.Choices[i].Text = string(j.texts[i])
		j.texts[i], j.deltas[i].Tokens, j.deltas[i].Steps = j.texts[i][:0], 0, nil
	}
	return u, wasBackedUp, nil
}

// signal wakes the reader of a channel with room for one, without waiting for it.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
