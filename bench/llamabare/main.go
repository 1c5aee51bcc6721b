// Llamabare is the plainest fast loop over libllama, which benchmarks hold Neso against.
// It decodes greedily, ignores the end of text, and prints each run as a line of JSON.
//
// With -stdin it stays loaded, and makes one run for each line that it reads, such as
// {"prompts": ["Once", "Twice"], "new_tokens": 64}. A prompt is text or a list of tokens.
// With -queue it answers prompts as they come, in the format of package frames.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"syscall"
	"time"

	"neso/internal/native/llama"
)

var (
	library      = flag.String("library", "", "path of libllama")
	modelPath    = flag.String("model", "", "path of a GGUF")
	threads      = flag.Int("threads", runtime.NumCPU(), "threads that compute")
	streams      = flag.Int("streams", 1, "sequences in each batch")
	promptTokens = flag.Int("prompt-tokens", 16, "length of each made-up prompt")
	newTokens    = flag.Int("new-tokens", 64, "tokens to generate for each stream")
	repack       = flag.Bool("repack", true, "repack the weights while loading")
	fromStdin    = flag.Bool("stdin", false, "make a run for each line of JSON on standard input")
	asQueue      = flag.Bool("queue", false, "answer each frame on standard input, up to -streams at once")
)

const batchTokens = 512

type result struct {
	// TokensPerSecond covers all streams, from their first tokens to their last.
	TokensPerSecond       float64 `json:"tokens_per_second"`
	PromptTokensPerSecond float64 `json:"prompt_tokens_per_second"`
	LoadSeconds           float64 `json:"load_seconds"`
	// FirstTokenSeconds adds the context and the prompts to LoadSeconds.
	FirstTokenSeconds float64 `json:"first_token_seconds"`
	// Seconds covers the prompts and the generation.
	Seconds float64  `json:"seconds"`
	Texts   []string `json:"texts"`
}

func main() {
	flag.Parse()
	if err := serve(); err != nil {
		fmt.Fprintln(os.Stderr, "llamabare:", err)
		os.Exit(1)
	}
}

func serve() error {
	// Start again as a worker is started, so that the loops are all that differs.
	if variables := llama.Environment(); len(variables) > 0 {
		return syscall.Exec("/proc/self/exe", os.Args, append(variables, os.Environ()...))
	}
	runtime.LockOSThread()
	start := time.Now()
	lib, err := llama.Open(*library)
	if err != nil {
		return err
	}
	model, err := lib.LoadModel(context.Background(), []string{*modelPath}, llama.ModelOptions{Repack: *repack})
	if err != nil {
		return err
	}
	if *asQueue {
		return serveQueue(model)
	}
	load := time.Since(start).Seconds()

	for input := json.NewDecoder(os.Stdin); ; {
		prompts, count := madeUpPrompts(model.Vocabulary.Size()), *newTokens
		if *fromStdin {
			if prompts, count, err = readRun(input, model.Vocabulary, prompts); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
		}
		r, err := run(model, prompts, count)
		if err != nil {
			return err
		}
		r.LoadSeconds, r.FirstTokenSeconds = load, load+r.FirstTokenSeconds
		if err := json.NewEncoder(os.Stdout).Encode(r); err != nil || !*fromStdin {
			return err
		}
	}
}

func madeUpPrompts(vocabulary int) (prompts [][]int32) {
	for stream := range *streams {
		var prompt []int32
		for i := range *promptTokens {
			prompt = append(prompt, int32((stream*7919+i*31+5)%vocabulary))
		}
		prompts = append(prompts, prompt)
	}
	return prompts
}

func readRun(input *json.Decoder, vocabulary *llama.Vocabulary, otherwise [][]int32) (prompts [][]int32, count int, err error) {
	line := struct {
		Prompts   []json.RawMessage `json:"prompts"`
		NewTokens int               `json:"new_tokens"`
	}{NewTokens: *newTokens}
	if err := input.Decode(&line); err != nil || len(line.Prompts) == 0 {
		return otherwise, line.NewTokens, err
	}
	prompts = make([][]int32, len(line.Prompts))
	for i, prompt := range line.Prompts {
		if text := ""; json.Unmarshal(prompt, &text) == nil {
			prompts[i], err = vocabulary.Tokenize(text, true)
		} else {
			err = json.Unmarshal(prompt, &prompts[i])
		}
		if err != nil {
			return nil, 0, err
		}
	}
	return prompts, line.NewTokens, nil
}

func run(model *llama.Model, prompts [][]int32, count int) (r result, err error) {
	total := 0
	for _, prompt := range prompts {
		if total += len(prompt); len(prompt) == 0 {
			return r, errors.New("a prompt is empty")
		}
	}
	if len(prompts) == 0 || count < 1 {
		return r, errors.New("there is nothing to generate")
	}
	start := time.Now()
	c, err := model.NewContext(llama.ContextOptions{
		Tokens: total + len(prompts)*count, Sequences: len(prompts), Batch: batchTokens, Threads: *threads,
	})
	if err != nil {
		return r, err
	}
	defer c.Close()

	begun := time.Now()
	outputs := make([][]int32, len(prompts))
	for s, prompt := range prompts {
		for at := 0; at < len(prompt); at += batchTokens {
			chunk := prompt[at:min(at+batchTokens, len(prompt))]
			if err := c.Decode([]llama.Span{{Sequence: s, Start: at, Tokens: chunk, Output: true}}); err != nil {
				return r, err
			}
			outputs[s] = []int32{likeliest(c.Logits(len(chunk) - 1))}
		}
	}
	first := time.Now()
	spans := make([]llama.Span, len(prompts))
	for i := range count - 1 {
		for s := range spans {
			spans[s] = llama.Span{Sequence: s, Start: len(prompts[s]) + i, Tokens: outputs[s][i:], Output: true}
		}
		if err := c.Decode(spans); err != nil {
			return r, err
		}
		for s := range spans {
			outputs[s] = append(outputs[s], likeliest(c.Logits(s)))
		}
	}
	r.TokensPerSecond = float64(len(prompts)*(count-1)) / time.Since(first).Seconds()
	r.PromptTokensPerSecond = float64(total) / first.Sub(begun).Seconds()
	r.FirstTokenSeconds, r.Seconds = first.Sub(start).Seconds(), time.Since(begun).Seconds()
	r.Texts = make([]string, len(outputs))
	for s, tokens := range outputs {
		for _, token := range tokens {
			if !model.Vocabulary.Special(token) {
				r.Texts[s] += model.Vocabulary.Piece(token)
			}
		}
	}
	return r, nil
}

func likeliest(logits []float32) int32 {
	best, top := 0, logits[0]
	for token, logit := range logits {
		if logit > top {
			best, top = token, logit
		}
	}
	return int32(best)
}
