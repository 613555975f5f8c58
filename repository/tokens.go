package repository

import (
	"slices"
	"time"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/stats"
)

// tokenProgress is how far a call to a model that generates text has come.
type tokenProgress struct {
	latest time.Time // Of a response with text.
	prompt int64
}

// recordTokens feeds the metrics of text generation, through whichever protocol the call came.
func (c *call) recordTokens(outputs []backend.Tensor) {
	if !slices.ContainsFunc(outputs, func(t backend.Tensor) bool { return t.Name == "text_output" }) || c.job.Input("text_input") == nil {
		return
	}
	progress, now := &c.tokens, time.Now()
	sample := stats.Tokens{First: progress.latest.IsZero()}
	if sample.First {
		progress.latest = c.job.Queued
	}
	prompt, output, _ := backend.TokenCounts(outputs)
	sample.Input, sample.Output = max(0, prompt-progress.prompt), output // Every response may repeat the prompt's length.
	if stream := c.job.Input("stream"); c.model.Traits.Decoupled && (stream == nil || slices.Contains(stream.Data, 1)) {
		sample.Wait = now.Sub(progress.latest)
	}
	progress.latest, progress.prompt = now, max(progress.prompt, prompt)
	c.model.stats.RecordTokens(sample)
}
