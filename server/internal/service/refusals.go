package service

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/budget"
)

// reasons has the kinds of error that are refusals. The others are a model's failures, or a caller who left.
var reasons = map[backend.Code]string{
	backend.InvalidArgument: "invalid", backend.NotFound: "not_found", backend.Unsupported: "unsupported",
	backend.TooLarge: "too_large", backend.Unavailable: "unavailable", backend.DeadlineExceeded: "timeout",
	backend.Unauthenticated: "unauthenticated", backend.PermissionDenied: "forbidden",
}

var refusalMetric = prometheus.NewDesc("nerite_requests_refused_total", "Inference requests that were refused.", []string{"model", "cause"}, nil)

// A Refusal is how many requests to a model were refused for one reason.
type Refusal struct {
	Model  string `json:"model"`
	Reason string `json:"reason"`
	Count  uint64 `json:"count"`
}

// Refusals counts refused inference requests, and is a prometheus.Collector. Its zero value is ready.
type Refusals struct {
	mu     sync.Mutex // Guards counts.
	counts map[Refusal]*uint64
}

// CountRefusal takes the error that an inference request ended with. Only a served model is counted
// under its name, so that callers cannot add series.
func (s *Service) CountRefusal(model string, err error) {
	if err == nil {
		return
	}
	key := Refusal{Reason: reasons[backend.CodeOf(err)]}
	if key.Reason == "" {
		return
	}
	if errors.Is(err, budget.ErrFull) {
		key.Reason = "memory"
	}
	if len(s.Repository.Versions(model)) > 0 {
		key.Model = model
	}
	r := &s.Refusals
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.counts == nil {
		r.counts = map[Refusal]*uint64{}
	}
	if r.counts[key] == nil {
		key.Model = strings.Clone(key.Model) // The name may be a part of the request's bytes.
		r.counts[key] = new(uint64)
	}
	*r.counts[key]++
}

// List returns the counts by model and reason.
func (r *Refusals) List() []Refusal {
	r.mu.Lock()
	defer r.mu.Unlock()
	list := make([]Refusal, 0, len(r.counts))
	for key, count := range r.counts {
		list = append(list, Refusal{key.Model, key.Reason, *count})
	}
	slices.SortFunc(list, func(a, b Refusal) int { return cmp.Or(cmp.Compare(a.Model, b.Model), cmp.Compare(a.Reason, b.Reason)) })
	return list
}

// Describe implements prometheus.Collector.
func (r *Refusals) Describe(out chan<- *prometheus.Desc) { out <- refusalMetric }

// Collect implements prometheus.Collector.
func (r *Refusals) Collect(out chan<- prometheus.Metric) {
	for _, each := range r.List() {
		out <- prometheus.MustNewConstMetric(refusalMetric, prometheus.CounterValue, float64(each.Count), ValidText(each.Model), each.Reason)
	}
}
