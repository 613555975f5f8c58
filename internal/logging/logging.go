// Package logging builds a zap logger whose levels and format can change while it is in use, as
// Triton's log settings ask.
package logging

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"unicode"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// Settings says what is logged and how.
type Settings struct {
	File string
	// Verbose above zero turns on the debug level.
	Verbose              uint32
	Info, Warning, Error bool
	// Format is "default", "ISO8601" or "json".
	Format string
}

// Defaults logs all but the debug level, as text, to standard error.
var Defaults = Settings{Info: true, Warning: true, Error: true, Format: "default"}

// A Control changes the settings of a logger and of all that were derived from it.
type Control struct {
	mu       sync.Mutex // Held while the settings are replaced.
	settings atomic.Pointer[Settings]
	formats  map[string]zapcore.Core
	output   *Output // Nil for a logger from elsewhere.
}

// New returns a logger that never waits for its reader. Its Sync writes out what is left.
func New(settings Settings) (*zap.Logger, error) {
	out := NewOutput(os.Stderr)
	if settings.File != "" {
		file, err := os.OpenFile(settings.File, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
		if err != nil {
			return nil, fmt.Errorf("--log-file: %w", err)
		}
		out = NewOutput(file)
	}
	encoding := zap.NewProductionEncoderConfig()
	encoding.TimeKey, encoding.EncodeTime, encoding.EncodeDuration = "time", zapcore.ISO8601TimeEncoder, zapcore.StringDurationEncoder
	c := &Control{output: out, formats: map[string]zapcore.Core{"json": zapcore.NewCore(zapcore.NewJSONEncoder(encoding), out, zap.DebugLevel)}}
	encoding.EncodeLevel, encoding.ConsoleSeparator = zapcore.CapitalLevelEncoder, " "
	c.formats["ISO8601"] = textCore{zapcore.NewCore(zapcore.NewConsoleEncoder(encoding), out, zap.DebugLevel)}
	encoding.EncodeTime = zapcore.TimeEncoderOfLayout("0102 15:04:05.000")
	c.formats["default"] = textCore{zapcore.NewCore(zapcore.NewConsoleEncoder(encoding), out, zap.DebugLevel)}
	c.settings.Store(&Defaults)
	if _, err := c.Update(func(s *Settings) error { *s = settings; return nil }); err != nil {
		return nil, err
	}
	return zap.New(&core{control: c}), nil
}

// Adopt returns a logger's Control. A logger from elsewhere is wrapped, and keeps its format.
func Adopt(log *zap.Logger) (*zap.Logger, *Control) {
	if own, ok := log.Core().(*core); ok {
		return log, own.control
	}
	c := &Control{formats: map[string]zapcore.Core{"default": log.Core()}}
	settings := Defaults
	if log.Core().Enabled(zap.DebugLevel) {
		settings.Verbose = 1
	}
	c.settings.Store(&settings)
	return log.WithOptions(zap.WrapCore(func(zapcore.Core) zapcore.Core { return &core{control: c} })), c
}

// Update applies a change unless it fails, and returns the settings.
func (c *Control) Update(change func(*Settings) error) (Settings, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	settings := *c.settings.Load()
	if err := change(&settings); err != nil {
		return settings, err
	}
	if c.formats[settings.Format] == nil {
		return settings, fmt.Errorf("the log format is %q; expected default, ISO8601 or json", settings.Format)
	}
	c.settings.Store(&settings)
	return settings, nil
}

// Dropped returns how many lines were lost because the log's reader had stalled or left.
func (c *Control) Dropped() uint64 {
	if c.output == nil {
		return 0
	}
	return c.output.dropped.Load()
}

type core struct {
	control *Control
	fields  []zap.Field
}

func (c *core) current() zapcore.Core { return c.control.formats[c.control.settings.Load().Format] }

func (c *core) Enabled(level zapcore.Level) bool {
	switch s := c.control.settings.Load(); level {
	case zap.DebugLevel:
		return s.Verbose > 0
	case zap.InfoLevel:
		return s.Info
	case zap.WarnLevel:
		return s.Warning
	default:
		return s.Error
	}
}

func (c *core) With(fields []zap.Field) zapcore.Core {
	return &core{c.control, append(c.fields[:len(c.fields):len(c.fields)], fields...)}
}

func (c *core) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if c.Enabled(entry.Level) && c.current().Enabled(entry.Level) {
		return checked.AddCore(entry, c)
	}
	return checked
}

func (c *core) Write(entry zapcore.Entry, fields []zap.Field) error {
	return c.current().Write(entry, append(c.fields[:len(c.fields):len(c.fields)], fields...))
}

func (c *core) Sync() error { return c.current().Sync() }

// textCore keeps a message from passing for another entry or steering the terminal.
type textCore struct{ zapcore.Core }

func (c textCore) Write(entry zapcore.Entry, fields []zap.Field) error {
	entry.Message = Text(entry.Message, "    ")
	return c.Core.Write(entry, fields)
}

// Text indents every line but the first, and escapes other control characters.
func Text(text, indent string) string {
	var safe strings.Builder
	for _, r := range strings.TrimRight(text, "\n") {
		switch {
		case r == '\n':
			safe.WriteString("\n" + indent)
		case unicode.IsControl(r) && r != '\t':
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		default:
			safe.WriteRune(r)
		}
	}
	return safe.String()
}
