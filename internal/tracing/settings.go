package tracing

import (
	"strconv"
	"strings"

	"github.com/nerite-server/nerite/backend"
)

// Settings says which requests are traced.
type Settings struct {
	On bool
	// Rate traces one request in so many. With zero, only those that bring a traceparent are.
	Rate int64
	// Count is how many more may be traced, or -1 for any number.
	Count int64
}

// Defaults are Triton's.
var Defaults = Settings{Rate: 1000, Count: -1}

// Set changes the setting that the protocol calls key. No values restore the fallback's.
func (s *Settings) Set(key string, values []string, fallback Settings) (err error) {
	number := func(least, fallback int64) (int64, error) {
		if len(values) == 0 {
			return fallback, nil
		}
		n, err := strconv.ParseInt(strings.Join(values, ","), 10, 64)
		if err != nil || n < least {
			return 0, backend.Errorf(backend.InvalidArgument, "%s is %q; expected a whole number from %d", key, values, least)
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
			err = backend.Errorf(backend.InvalidArgument, "trace_level is %q; expected OFF or TIMESTAMPS, since tensors are not traced", level)
		}
	case "trace_file", "log_frequency":
		if len(values) > 0 {
			err = backend.Errorf(backend.Unsupported, "%s is not supported: traces go to an OpenTelemetry collector, not to a file", key)
		}
	default:
		err = backend.Errorf(backend.InvalidArgument, "unknown trace setting %q; expected trace_level, trace_rate or trace_count", key)
	}
	return err
}

type sampler struct {
	Settings
	seen int64
}

func (s *sampler) take(hasParent, parentSampled bool) bool {
	if !s.On || s.Count == 0 {
		return false
	}
	chosen := parentSampled
	if !hasParent {
		s.seen++
		chosen = s.Rate > 0 && s.seen%s.Rate == 0
	}
	if chosen && s.Count > 0 {
		s.Count--
	}
	return chosen
}

func (t *Tracer) samplerOf(model string) *sampler {
	if own := t.models[model]; own != nil {
		return own
	}
	return &t.global
}

// Update changes the settings of a model, or with an empty name those of the server: all of them
// or none. It returns them as the protocol shows them.
func (t *Tracer) Update(model string, changes map[string][]string) (map[string][]string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	settings, fallback := t.samplerOf(model).Settings, t.global.Settings
	if model == "" {
		fallback = t.options.Settings
	}
	for key, values := range changes {
		if err := settings.Set(key, values, fallback); err != nil {
			return nil, err
		}
	}
	switch {
	case model == "":
		t.global.Settings = settings
	case settings == t.global.Settings:
		delete(t.models, model)
	case len(changes) > 0:
		t.models[model] = &sampler{Settings: settings}
	}
	level := "OFF"
	if settings.On {
		level = "TIMESTAMPS"
	}
	return map[string][]string{
		"trace_level": {level}, "trace_mode": {"opentelemetry"},
		"trace_rate": {strconv.FormatInt(settings.Rate, 10)}, "trace_count": {strconv.FormatInt(settings.Count, 10)},
	}, t.refresh()
}
