package tracing

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/trace"
)

// Settings says which requests are traced.
type Settings struct {
	On bool
	// Rate traces one request in so many. With zero, only those that bring a traceparent are.
	Rate int64
	// Count is how many more may be traced by the rate, or -1 for any number.
	Count int64
}

// Defaults are Triton's.
var Defaults = Settings{Rate: 1000, Count: -1}

// ErrNoFiles is the reason why the settings of Triton's trace files are refused.
var ErrNoFiles = errors.New("traces go to an OpenTelemetry collector, not to a file")

// Set changes the setting that the protocol calls key. No values restore the fallback's.
func (s *Settings) Set(key string, values []string, fallback Settings) (err error) {
	number := func(least, fallback int64) (int64, error) {
		if len(values) == 0 {
			return fallback, nil
		}
		n, err := strconv.ParseInt(strings.Join(values, ","), 10, 64)
		if err != nil || n < least {
			return 0, fmt.Errorf("%s is %q; expected a whole number from %d", key, values, least)
		}
		return n, nil
	}
	switch key {
	case "trace_rate":
		s.Rate, err = number(0, fallback.Rate)
	case "trace_count":
		s.Count, err = number(-1, fallback.Count)
	case "trace_level":
		switch level := strings.Join(values, ","); level {
		case "":
			s.On = fallback.On
		case "OFF", "TIMESTAMPS":
			s.On = level != "OFF"
		default:
			err = fmt.Errorf("trace_level is %q; expected OFF or TIMESTAMPS, since tensors are not traced", level)
		}
	case "trace_file", "log_frequency":
		if len(values) > 0 {
			err = fmt.Errorf("%s is not supported: %w", key, ErrNoFiles)
		}
	default:
		err = fmt.Errorf("unknown trace setting %q; expected trace_level, trace_rate or trace_count", key)
	}
	return err
}

// A sampler holds the settings of the server or of one model.
type sampler struct {
	Settings
	// own has the keys that were set for a model. The others follow the server's.
	own  map[string]bool
	seen int64
}

// settingsOf returns what holds for a model, or with an empty name for the server.
func (t *Tracer) settingsOf(model string) Settings {
	settings := t.global.Settings
	if s := t.models[model]; s != nil {
		if s.own["trace_level"] {
			settings.On = s.On
		}
		if s.own["trace_rate"] {
			settings.Rate = s.Rate
		}
		if s.own["trace_count"] {
			settings.Count = s.Count
		}
	}
	return settings
}

// take decides on a request. As in Triton, one with a parent is outside the rate and the count.
func (t *Tracer) take(model string, parent trace.SpanContext) bool {
	settings := t.settingsOf(model)
	if !settings.On || parent.IsValid() {
		return settings.On && parent.IsSampled()
	}
	s := cmp.Or(t.models[model], &t.global)
	if s.seen++; settings.Count == 0 || settings.Rate == 0 || s.seen%settings.Rate != 0 {
		return false
	}
	if !s.own["trace_count"] {
		s = &t.global
	}
	if s.Count > 0 {
		s.Count--
	}
	return true
}

// Update changes the settings of a model, or with an empty name those of the server: all of them
// or none. It returns them as the protocol shows them.
func (t *Tracer) Update(model string, changes map[string][]string) (map[string][]string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	settings, fallback := t.settingsOf(model), t.global.Settings
	if model == "" {
		fallback = t.options.Settings
	}
	for key, values := range changes {
		if err := settings.Set(key, values, fallback); err != nil {
			return nil, err
		}
	}
	if settings.On {
		if err := t.connect(); err != nil {
			return nil, err
		}
	}
	if model == "" {
		t.global.Settings = settings
	} else {
		t.override(model, settings, changes)
	}
	active := t.global.On
	for name := range t.models {
		active = active || t.settingsOf(name).On
	}
	t.active.Store(active)

	level := "OFF"
	if settings.On {
		level = "TIMESTAMPS"
	}
	return map[string][]string{
		"trace_level": {level}, "trace_mode": {"opentelemetry"},
		"trace_rate": {strconv.FormatInt(settings.Rate, 10)}, "trace_count": {strconv.FormatInt(settings.Count, 10)},
	}, nil
}

func (t *Tracer) override(model string, settings Settings, changes map[string][]string) {
	s := cmp.Or(t.models[model], &sampler{own: map[string]bool{}})
	s.Settings, t.models[model] = settings, s
	for key, values := range changes {
		if s.own[key] = true; len(values) == 0 {
			delete(s.own, key)
		}
	}
	if len(s.own) == 0 {
		delete(t.models, model)
	}
}
