package main

import (
	"fmt"
	"slices"

	"neso/bench/frames"
	"neso/internal/native/llama"
)

// A job is a prompt that holds a sequence of the context.
type job struct {
	id uint64
	// span is what the next step decodes for it.
	span llama.Span
	made int
	text []byte
}

// serveQueue answers the prompts on standard input as they come, with continuous batching:
// each step decodes a token for every running prompt, and the whole of each that joins.
func serveQueue(model *llama.Model) error {
	c, err := model.NewContext(llama.ContextOptions{
		Tokens: *streams * (*promptTokens + *newTokens), Sequences: *streams, Batch: batchTokens, Threads: *threads,
	})
	if err != nil {
		return err
	}
	defer c.Close()
	queries, answers := frames.Queries(), frames.Answers()
	var running []*job
	var free []int
	for sequence := range *streams {
		free = append(free, sequence)
	}
	for {
		for len(free) > 0 && (len(running) == 0 || len(queries) > 0) {
			query, open := <-queries
			if !open {
				return nil
			}
			tokens, err := model.Vocabulary.Tokenize(string(query.Bytes), false)
			if err != nil {
				return err
			}
			if len(tokens) != *promptTokens {
				return fmt.Errorf("a prompt has %d tokens, and -prompt-tokens says %d", len(tokens), *promptTokens)
			}
			running = append(running, &job{id: query.ID, span: llama.Span{Sequence: free[0], Tokens: tokens, Output: true}})
			free = free[1:]
		}
		if err := step(model, c, running, answers); err != nil {
			return err
		}
		running = slices.DeleteFunc(running, func(j *job) bool {
			if j.made < *newTokens {
				return false
			}
			answers <- frames.Frame{ID: j.id, Bytes: j.text}
			c.Truncate(j.span.Sequence, 0)
			free = append(free, j.span.Sequence)
			return true
		})
	}
}

// step gives each job one more token.
func step(model *llama.Model, c *llama.Context, jobs []*job, answers chan<- frames.Frame) error {
	spans := make([]llama.Span, len(jobs))
	for i, j := range jobs {
		spans[i] = j.span
	}
	if err := c.Decode(spans); err != nil {
		return err
	}
	end := 0
	for _, j := range jobs {
		end += len(j.span.Tokens)
		token := likeliest(c.Logits(end - 1))
		j.span.Start, j.span.Tokens = j.span.Start+len(j.span.Tokens), []int32{token}
		j.text = append(j.text, model.Vocabulary.Piece(token)...)
		if j.made++; j.made == 1 {
			answers <- frames.Frame{ID: j.id}
		}
	}
	return nil
}
