package ort

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"unsafe"

	binding "github.com/yalue/onnxruntime_go"
	"go.uber.org/zap"
)

// Level says how far the graph is optimized. The zero value is all the way.
type Level int

// The levels of optimization.
const (
	LevelAll Level = iota
	LevelExtended
	LevelBasic
	LevelNone
)

var levels = [...]binding.GraphOptimizationLevel{
	LevelAll:      binding.GraphOptimizationLevelEnableAll,
	LevelExtended: binding.GraphOptimizationLevelEnableExtended,
	LevelBasic:    binding.GraphOptimizationLevelEnableBasic,
	LevelNone:     binding.GraphOptimizationLevelDisableAll,
}

// Options configure a session.
type Options struct {
	Level Level
	// Threads work inside one operator. BranchThreads, unless zero, run operators side by side.
	Threads, BranchThreads int
	NoArena, NoPattern     bool
	// Entries are ONNX Runtime's session configuration entries.
	Entries map[string]string
	// OpLibraries are shared libraries of custom operators.
	OpLibraries []string
	// Providers are offered the graph's nodes in this order, and the CPU's own gets the rest.
	Providers []Provider
	// Log, unless nil, gets the runtime's warnings about the session.
	Log *zap.Logger
}

// A Session is a loaded model. It may run on any number of Runners at once.
type Session struct {
	session *binding.DynamicAdvancedSession
	handle  unsafe.Pointer
	stopLog func()

	mu     sync.Mutex // Guards the fields below.
	runs   int
	closed bool
}

// ErrClosed is the result of a run on a closed session.
var ErrClosed = errors.New("the model has been unloaded")

// NewSession loads the model at path.
func NewSession(path string, o Options) (*Session, error) {
	return newSession(binding.NewDynamicAdvancedSession, path, o)
}

// NewSessionOf loads a model from its bytes.
func NewSessionOf(model []byte, o Options) (*Session, error) {
	return newSession(binding.NewDynamicAdvancedSessionWithONNXData, model, o)
}

type constructor[T any] func(model T, inputs, outputs []string, options *binding.SessionOptions) (*binding.DynamicAdvancedSession, error)

func newSession[T any](create constructor[T], model T, o Options) (*Session, error) {
	options, err := o.build()
	if err != nil {
		return nil, err
	}
	defer destroy(options)
	defer trim()
	stopLog, err := listen(options, o.Log)
	var session *binding.DynamicAdvancedSession
	if err == nil {
		session, err = create(model, nil, nil, options)
	}
	if cause := errors.Unwrap(err); cause != nil {
		err = cause // The binding's own words add nothing.
	}
	if err != nil {
		stopLog()
		return nil, fmt.Errorf("ONNX Runtime cannot load the model: %w", withVersion(err))
	}
	return &Session{session: session, handle: handleOf(session), stopLog: stopLog}, nil
}

func (o Options) build() (*binding.SessionOptions, error) {
	options, err := binding.NewSessionOptions()
	if err != nil {
		return nil, err
	}
	errs := []error{
		options.SetLogSeverityLevel(binding.LoggingLevelFatal),
		options.SetGraphOptimizationLevel(levels[o.Level]),
		options.SetIntraOpNumThreads(o.Threads),
		options.SetCpuMemArena(!o.NoArena),
		options.SetMemPattern(!o.NoPattern),
	}
	if o.BranchThreads > 0 {
		errs = append(errs, options.SetExecutionMode(binding.ExecutionModeParallel), options.SetInterOpNumThreads(o.BranchThreads))
	}
	for key, value := range o.Entries {
		if key == "session.intra_op.spin_duration_us" && !Loaded().AtLeast(27) {
			// An older runtime would ignore the limit, and keep the cores busy long after a run.
			key, value = "session.force_spinning_stop", cmp.Or(o.Entries["session.force_spinning_stop"], "1")
		}
		errs = append(errs, options.AddSessionConfigEntry(key, value))
	}
	for _, library := range o.OpLibraries {
		if err := options.RegisterCustomOpsLibrary(library); err != nil {
			errs = append(errs, fmt.Errorf("cannot load the op_library_filename %q: %w", library, err))
		}
	}
	for _, provider := range o.Providers {
		errs = append(errs, provider.appendTo(options))
	}
	if err := errors.Join(errs...); err != nil {
		destroy(options)
		return nil, err
	}
	return options, nil
}

// Close frees the session once its runs have ended, without waiting for them. Outputs stay valid.
func (s *Session) Close() { s.change(0, true) }

// change counts runs in and out, frees the session when it is due, and reports whether it was open.
func (s *Session) change(runs int, closing bool) bool {
	s.mu.Lock()
	if s.closed && runs >= 0 {
		s.mu.Unlock()
		return false
	}
	s.runs += runs
	s.closed = s.closed || closing
	due := s.closed && s.runs == 0
	s.mu.Unlock()
	if due {
		destroy(s.session)
		s.stopLog()
		trim()
	}
	return true
}

// destroy frees one of the binding's objects, which fails only the second time.
func destroy(object interface{ Destroy() error }) { _ = object.Destroy() }
