package onnx

import (
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/nerite-server/nerite/backend/onnx/internal/cores"
	"github.com/nerite-server/nerite/backend/onnx/internal/ort"
)

// A session's threads are fixed when it is made. A lone run is quickest with all of them, and runs
// side by side are quickest with one each, so a model may get a second session of the other kind.
const (
	// smallModel is the size up to which a model starts with one thread, as most such need no more.
	smallModel = 4 << 20
	// secondSessionLimit is the size of the largest model that is ever held twice.
	secondSessionLimit = 128 << 20
	// secondSessionIdle is how long a second session is kept without use.
	secondSessionIdle = time.Minute
)

// threading is how a session uses the machine. Its values label the metrics.
type threading string

const (
	oneThread    threading = "one"
	allThreads   threading = "all"
	fixedThreads threading = "fixed"
	onGPU        threading = "gpu"
)

// runsForSecond says how many runs must have wanted a second session before it is made. A large
// model's is for lasting load, not for a few requests that happen to meet.
var runsForSecond = map[threading]int{allThreads: 3, oneThread: 32}

type session struct {
	*ort.Session
	threading threading
	runs      prometheus.Counter
}

// chooseSessions returns the first session for the CPU and any that may follow, and how many cores
// a run counts as taking.
func chooseSessions(userThreads, machineCores int, modelBytes int64, roomForTwo bool) ([]threading, int) {
	switch {
	case userThreads > 0:
		return []threading{fixedThreads}, userThreads
	case machineCores == 1:
		return []threading{oneThread}, 1
	case modelBytes <= smallModel:
		return []threading{oneThread, allThreads}, cores.Tuned
	case modelBytes <= secondSessionLimit && roomForTwo:
		return []threading{allThreads, oneThread}, cores.Tuned
	}
	return []threading{allThreads}, 1 // Under load its runs share the pool, a core to each.
}

// hasRoom reports whether so many more copies of the weights would take under half of the free
// memory. Loading holds one more for a moment, and the rest is for requests.
func (m *model) hasRoom(copies int64) bool { return 2*(copies+1)*m.bytes <= m.backend.freeMemory() }

// Memory is the size of the weights for each session on the CPU.
func (m *model) Memory() int64 {
	m.mu.Lock()
	d := m.devices[deviceKey{number: cpu}]
	m.mu.Unlock()
	if d == nil {
		return 0
	}
	if <-d.ready; d.second != nil && d.second.loaded.Load() != nil {
		return 2 * m.bytes
	}
	return m.bytes
}

// loadSessions loads a device's first session, and prepares for any second.
func (m *model) loadSessions(d *device, number int, series *series) (err error) {
	kinds, path := m.cpuSessions, m.path
	if number != cpu {
		kinds = []threading{onGPU}
		if path, err = m.gpuFile(number); err != nil {
			return err
		}
	}
	runs := map[threading]prometheus.Counter{}
	for _, kind := range kinds {
		runs[kind] = series.runs(kind)
	}
	load := func(kind threading) (*session, error) {
		loaded, err := loadFile(path, m.sessionOptions(kind, number), m.spec.Log)
		if err != nil {
			return nil, err
		}
		return &session{loaded, kind, runs[kind]}, nil
	}
	if len(kinds) > 1 {
		if sum, err := checksum(path); err == nil { // If not, the first session fails as well.
			d.second = &secondSession{threading: kinds[1], log: m.spec.Log, idle: secondSessionIdle, load: func() (*session, error) {
				if !m.hasRoom(1) {
					return nil, errors.New("too little memory is free")
				}
				return loadUnchanged(path, sum, func() (*session, error) { return load(kinds[1]) })
			}}
		}
	}
	d.first, err = load(kinds[0])
	return err
}

// loadUnchanged keeps a model whose files were overwritten from giving two kinds of answer.
func loadUnchanged(path string, sum uint32, load func() (*session, error)) (*session, error) {
	errChanged := errors.New("the model's files have changed since it was loaded")
	if now, err := checksum(path); err != nil || now != sum {
		return nil, errChanged
	}
	s, err := load()
	if err != nil {
		return nil, err
	}
	if now, err := checksum(path); err != nil || now != sum {
		s.Close()
		return nil, errChanged
	}
	return s, nil
}

func (m *model) sessionOptions(kind threading, number int) ort.Options {
	options := m.tuning.session
	// Threads spin between the operators of a run, which is faster, but never after it.
	options.Entries = map[string]string{"session.force_spinning_stop": "1"}
	switch kind {
	case oneThread:
		options.Threads = 1
	case allThreads:
		options.Threads = m.backend.machine.Cores()
		if len(m.cpuSessions) == 1 {
			options.Entries["session.intra_op.allow_spinning"] = "0" // Under load it would spin against the runs.
		} else { // This session runs on a quiet machine, so it can stay awake for a lone client's next request.
			options.Entries = map[string]string{"session.intra_op.spin_duration_us": "1000"}
		}
	case onGPU:
		options.Threads = max(options.Threads, 1) // Only shapes and stray operators are left to the CPU.
	}
	m.accelerate(&options, number)
	maps.Copy(options.Entries, m.tuning.session.Entries)
	return options
}

// session returns the best that the device has for a run that should use every core, or one.
// Only heavy runs gain enough to call for a second.
func (d *device) session(wide, heavy bool) *session {
	second := d.second
	if second == nil || wide != (second.threading == allThreads) {
		return d.first
	}
	if s := second.loaded.Load(); s != nil {
		if heavy {
			second.used.Store(true)
		}
		return s
	}
	if heavy {
		second.want()
	}
	return d.first
}

// A secondSession is loaded while runs keep wanting it.
type secondSession struct {
	threading threading
	load      func() (*session, error)
	log       *zap.Logger
	idle      time.Duration

	loaded atomic.Pointer[session]
	used   atomic.Bool // Since the latest review.

	mu              sync.Mutex // Guards the fields below, and changes of loaded.
	wanted          int        // Since the latest review, so that a load that fails is not tried again before the next.
	loading, closed bool
	timer           *time.Timer // Nil while no review is due.
}

func (s *secondSession) want() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.loading || s.loaded.Load() != nil {
		return
	}
	if s.timer == nil {
		s.timer = time.AfterFunc(s.idle, s.review)
	}
	if s.wanted++; s.wanted == runsForSecond[s.threading] {
		s.loading = true
		go s.start() // A load cannot be interrupted, so nothing waits for it.
	}
}

func (s *secondSession) start() {
	made, err := s.load()
	s.mu.Lock()
	closed := s.closed
	if s.loading = false; err == nil && !closed {
		s.used.Store(true)
		s.loaded.Store(made)
	}
	s.mu.Unlock()
	if err != nil {
		s.log.Debug("the model keeps to one session", zap.Error(err))
	} else if closed {
		made.Close()
	}
}

// review frees a session that has not been used since the last review.
func (s *secondSession) review() {
	s.mu.Lock()
	s.wanted, s.timer = 0, nil
	var unused *session
	if !s.closed && (s.loading || s.used.Swap(false)) {
		s.timer = time.AfterFunc(s.idle, s.review)
	} else {
		unused = s.loaded.Swap(nil)
	}
	s.mu.Unlock()
	if unused != nil {
		unused.Close()
	}
}

func (s *secondSession) close() {
	s.mu.Lock()
	if s.closed = true; s.timer != nil {
		s.timer.Stop()
	}
	s.mu.Unlock()
	s.review()
}
