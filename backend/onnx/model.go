package onnx

import (
	"context"
	"strconv"
	"strings"
	"sync"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/backend/onnx/internal/cores"
	"github.com/nerite-server/nerite/backend/onnx/internal/ort"
	"github.com/nerite-server/nerite/backend/onnx/internal/signature"
	"github.com/nerite-server/nerite/proto/inference"
)

// cpu stands for the CPU among the numbers of GPUs.
const cpu = -1

type model struct {
	completion
	backend *onnxBackend
	spec    backend.Spec
	path    string
	tuning  tuning
	layout  *layout
	bytes   int64 // Of its files.
	// cpuSessions are the kinds of session that the CPU gets, of which the second comes only when wanted.
	cpuSessions  []threading
	usage        cores.Model
	paddingTried sync.Once

	mu      sync.Mutex // Guards the fields below.
	devices map[deviceKey]*device
	series  *series
}

// A deviceKey has a device's number, and for sessions that are not shared a number of their own.
type deviceKey struct{ number, own int }

// A device holds the sessions that the instances on it share.
type device struct {
	ready  chan struct{} // Closed when the fields below are final.
	first  *session
	second *secondSession // Nil if there is never to be one.
	err    error
}

func newModel(b *onnxBackend, spec backend.Spec, path string, file *signature.Signature, t tuning, c completion) *model {
	m := &model{
		completion: c, backend: b, spec: spec, path: path, tuning: t, bytes: file.Bytes,
		layout: newLayout(spec.Config, file, t.padding), devices: map[deviceKey]*device{},
	}
	m.layout.anyRows = c.anyRows && len(spec.Config.BatchOutput) == 0
	m.layout.tokens = c.encoder
	m.chooseOpenVINO()
	m.cpuSessions, m.usage.Threads = chooseSessions(m.tuning.session.Threads, b.machine.Cores(), file.Bytes, m.hasRoom(2))
	for _, group := range spec.Config.InstanceGroup {
		m.usage.Instances += int(max(group.Count, 0))
	}
	return m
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
	m.paddingTried.Do(func() { m.padIfHarmless(ctx, d.first.Session) })
	runner, err := ort.NewRunner(m.runEntries(number))
	if err != nil {
		return nil, err
	}
	in := &instance{layout: m.layout, device: d, series: series, costs: &m.usage.Cost, runner: runner}
	in.canceller.runner = runner
	in.gpu = watchGPU(spec, m.spec.Log)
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
		series := m.series
		go func() {
			defer close(d.ready)
			d.err = m.loadSessions(d, number, series)
		}()
	}
	return d, m.series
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
	if d.first != nil {
		d.first.Close()
	}
	if d.second != nil {
		d.second.close()
	}
}
