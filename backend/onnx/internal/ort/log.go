package ort

import "C"

import (
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	binding "github.com/yalue/onnxruntime_go"
	"go.uber.org/zap"
)

// A listener passes the runtime's warnings on to a log. It passes on only the first from each place
// in the runtime's code, since some come for every node or every run.
type listener struct {
	log  *zap.Logger
	seen sync.Map
}

var (
	// listeners has one for each session that has a log, by its id, and one for "", the runtime itself.
	listeners sync.Map
	lastLogID atomic.Int64
)

// listen sends a session's warnings to the log, until stop is called. Without a log they are dropped.
func listen(options *binding.SessionOptions, log *zap.Logger) (stop func(), err error) {
	if log == nil {
		return func() {}, nil
	}
	id := strconv.FormatInt(lastLogID.Add(1), 10)
	if err := setLogID(options, id); err != nil {
		return func() {}, err
	}
	listeners.Store(id, &listener{log: log})
	return func() { listeners.Delete(id) }, options.SetLogSeverityLevel(binding.LoggingLevelWarning)
}

// Listen sends the warnings that belong to no session to the log. Providers give such warnings.
func Listen(log *zap.Logger) error {
	listeners.LoadOrStore("", &listener{log: log})
	return binding.SetEnvironmentLogLevel(binding.LoggingLevelWarning)
}

// neriteLog is called by the runtime, on any thread.
//
//export neriteLog
func neriteLog(_ unsafe.Pointer, severity C.int, category, id, place, message *C.char) { //nolint:revive // C needs the names to differ.
	found, ok := listeners.Load(C.GoString(id))
	if !ok {
		return
	}
	l := found.(*listener)
	if _, repeated := l.seen.LoadOrStore(C.GoString(place), true); repeated {
		return
	}
	switch text := strings.TrimSpace(C.GoString(message)); {
	case binding.LoggingLevel(severity) != binding.LoggingLevelWarning:
		l.log.Debug("ONNX Runtime: " + text) // An error is also returned to the caller.
	case strings.HasPrefix(text, "Rerunning with verbose output"): // The server has no such switch.
	case strings.HasPrefix(text, "Some nodes were not assigned"):
		l.log.Warn("some of the model's nodes fell back to ONNX Runtime's CPU provider", zap.String("runtime", text))
	default:
		l.log.Warn("ONNX Runtime: " + text)
	}
}
