package stats

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// tokens is what a model that generates text has done.
type tokens struct {
	first, between histogram
	input, output  int64
}

// Tokens describes one response of a model that generates text.
type Tokens struct {
	// Input is the length of the prompt, in one response of each request. Output is what this
	// response adds to the answer. Both are zero if the model does not count.
	Input, Output int64
	// Wait is the time since the previous response, or for the first since the request was queued.
	// It is zero for an answer that is not streamed, whose tokens cannot be timed.
	Wait  time.Duration
	First bool
}

// RecordTokens counts a response that carries text.
func (m *Model) RecordTokens(t Tokens) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.tokens == nil {
		seconds := []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60}
		m.tokens = &tokens{first: newHistogram(seconds), between: newHistogram(seconds)}
	}
	m.tokens.input += t.Input
	m.tokens.output += t.Output
	switch {
	case t.Wait == 0:
	case t.First:
		m.tokens.first.observe(t.Wait.Seconds())
	default:
		m.tokens.between.observe(t.Wait.Seconds() / float64(max(t.Output, 1)))
	}
}

func (t *tokens) metrics(labels prometheus.Labels) []prometheus.Metric {
	if t == nil {
		return nil
	}
	counter := func(name, help string, value int64) prometheus.Metric {
		return prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, labels), prometheus.CounterValue, float64(value))
	}
	return []prometheus.Metric{
		t.first.metric("nerite_time_to_first_token_seconds", "Time from queueing to the first token of a streamed answer.", labels),
		t.between.metric("nerite_time_between_tokens_seconds", "Time from one token of a streamed answer to the next.", labels),
		counter("nerite_input_tokens_total", "Tokens in prompts.", t.input),
		counter("nerite_output_tokens_total", "Tokens generated.", t.output),
	}
}
