package onnx

import (
	"cmp"
	"context"
	"maps"
	"strconv"
	"strings"
	"sync"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/backend/onnx/internal/cores"
	"github.com/nerite-server/nerite/backend/onnx/internal/ort"
	"github.com/nerite-server/nerite/backend/onnx/internal/signature"
	"github.com/nerite-server/nerite/proto/inference"
)

// secondSessionLimit is the size of the largest model that is loaded twice, once for one thread
// and once for all: a session's threads are fixed when it is made.
const secondSessionLimit = 128 << 20

// cpu stands for the CPU among the numbers of GPUs.
const cpu = -1

// threading is how a session uses the machine. Its values label the metrics.
type threading string

const (
	oneThread    threading = "one"
	allThreads   threading = "all"
	fixedThreads threading = "fixed"
	onGPU        threading = "gpu"
)

type model struct {
	backend *onnxBackend
	spec    backend.Spec
	path    string
	tuning  tuning
	layout  *layout
	// cpuSessions are the kinds of session that the CPU gets, of which the first is the usual one.
	cpuSessions []threading
	usage       cores.Model

	mu      sync.Mutex // Guards the fields below.
	devices map[deviceKey]*device
	series  *series
}

// A deviceKey has a device's number, and for sessions that are not shared a number of their own.
type deviceKey struct{ number, own int }

// A device holds the sessions that the instances on it share.
type device struct {
	ready chan struct{} // Closed when the fields below are final.
	// sessions has the usual one first, and then any for wide runs.
	sessions []session
	err      error
}

type session struct {
	*ort.Session
	threading threading
}

func newModel(b *onnxBackend, spec backend.Spec, path string, file *signature.Signature, t tuning) *model {
	m := &model{backend: b, spec: spec, path: path, tuning: t, layout: newLayout(spec.Config, file, t.padding), devices: map[deviceKey]*device{}}
	m.chooseOpenVINO()
	m.cpuSessions, m.usage.Threads = chooseSessions(m.tuning.session.Threads, b.machine.Cores(), file.Bytes)
	for _, group := range spec.Config.InstanceGroup {
		m.usage.Instances += int(max(group.Count, 0))
	}
	return m
}

// chooseSessions returns the sessions for the CPU, and how many cores a run counts as taking.
func chooseSessions(userThreads, machineCores int, modelBytes int64) ([]threading, int) {
	switch {
	case userThreads > 0:
		return []threading{fixedThreads}, userThreads
	case machineCores == 1:
		return []threading{oneThread}, 1
	case modelBytes > secondSessionLimit:
		return []threading{allThreads}, 1 // Under load its runs share the pool, a core to each.
	}
	return []threading{oneThread, allThreads}, cores.Tuned
}

// DefaultInstances allows a batch per core, or per share of the cores that the user's threads take.
func (m *model) DefaultInstances() int {
	return max(1, m.backend.machine.Cores()/max(1, m.tuning.session.Threads))
}

func (m *model) Initialize(ctx context.Context, spec backend.InstanceSpec) (backend.Instance, error) {
	if err := m.backend.load(); err != nil {
		return nil, err
	}
	number := cpu
	if spec.Kind == inference.ModelInstanceGroup_KIND_GPU {
		number = spec.Device
	}
	d, series := m.device(number)
	select {
	case <-d.ready:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if d.err != nil {
		return nil, explainFailure(number, d.err)
	}
	runner, err := ort.NewRunner(m.runEntries(number))
	if err != nil {
		return nil, err
	}
	in := &instance{layout: m.layout, sessions: d.sessions, series: series, costs: &m.usage.Cost, runner: runner}
	in.gpu = watchGPU(spec, m.spec.Log)
	for _, s := range d.sessions {
		in.runs = append(in.runs, series.runs(s.threading))
	}
	if number == cpu {
		in.turn = m.backend.machine.NewTurn(&m.usage)
	}
	return in, nil
}

// runEntries names only the arenas that the device's session has, for any other would fail each
// run. So a config that was written for a GPU also works on the CPU.
func (m *model) runEntries(number int) map[string]string {
	var arenas []string
	if m.tuning.shrink[cpu] && !m.tuning.session.NoArena {
		arenas = append(arenas, "cpu:0")
	}
	if m.tuning.shrink[number] && number != cpu {
		arenas = append(arenas, "gpu:"+strconv.Itoa(number))
	}
	if len(arenas) == 0 {
		return nil
	}
	return map[string]string{arenaShrinkage: strings.Join(arenas, ";")}
}

// device starts loading the sessions at the first call. That cannot be interrupted, so it has a
// goroutine of its own.
func (m *model) device(number int) (*device, *series) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.series == nil {
		m.series = m.backend.metrics.open(m.spec)
	}
	key := deviceKey{number: number}
	if !m.sharesSessions(number) {
		key.own = len(m.devices) + 1
	}
	d := m.devices[key]
	if d == nil {
		d = &device{ready: make(chan struct{})}
		m.devices[key] = d
		go func() {
			defer close(d.ready)
			d.sessions, d.err = m.loadSessions(number)
		}()
	}
	return d, m.series
}

func (m *model) loadSessions(number int) ([]session, error) {
	kinds, path := m.cpuSessions, m.path
	if number != cpu {
		kinds = []threading{onGPU}
		var err error
		if path, err = m.gpuFile(number); err != nil {
			return nil, err
		}
	}
	path, remove := snapshot(path, m.spec.Log)
	defer remove()
	sessions, errs := make([]session, len(kinds)), make([]error, len(kinds))
	var wg sync.WaitGroup
	for i, kind := range kinds {
		wg.Go(func() {
			sessions[i].threading = kind
			sessions[i].Session, errs[i] = ort.NewSession(path, m.sessionOptions(kind, number))
		})
	}
	wg.Wait()
	return sessions, cmp.Or(errs...)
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

// Close does not wait for a load that was given up on, whose sessions are freed when it ends.
func (m *model) Close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, d := range m.devices {
		select {
		case <-d.ready:
			d.close()
		default:
			go d.close()
		}
	}
	if m.series != nil {
		m.series.close()
	}
	return nil
}

func (d *device) close() {
	<-d.ready
	for _, s := range d.sessions {
		if s.Session != nil {
			s.Close()
		}
	}
}
