package repository

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/batcher"
	"github.com/nerite-server/nerite/internal/diagnostic"
	"github.com/nerite-server/nerite/internal/stats"
	"github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/repository/internal/config"
	"github.com/nerite-server/nerite/repository/internal/folder"
)

const (
	// finalizeTime bounds an instance's clean-up.
	finalizeTime = 10 * time.Second
	// batchGrace is how long a batch may take to return after the time to drain has run out.
	batchGrace = time.Second
)

// A Model is one loaded version. Its exported fields never change.
type Model struct {
	Name    string
	Version int64
	// VersionName is the version as the protocol spells it.
	VersionName string
	Config      *inference.ModelConfig
	Traits      backend.Traits

	repository *Repository
	log        *zap.Logger
	files      *files
	opened     backend.Model
	specs      []backend.InstanceSpec
	instances  []backend.Instance
	batcher    *batcher.Batcher
	sizeOpen   bool // The config, as it was written, leaves the size of batches to the server.
	signature  signature
	labels     map[string][]string
	placement  []string // Why instances do not run where they asked to.
	stats      *stats.Model
	loadTime   time.Duration
	steps      steps

	loader    atomic.Pointer[loader] // Nil once the model is served.
	borrowers atomic.Int64
	calls     callSet
	memory    atomic.Int64  // In bytes, as of the latest measure.
	lastUsed  atomic.Int64  // In Unix nanoseconds.
	retired   atomic.Bool   // Only the requests of its open sequences may still borrow it.
	released  chan struct{} // Tells the drain of a retired model that a borrower has left.
}

// open loads one version. Its statistics go on from those of the model that it replaces, if any.
func (r *Repository) open(ctx context.Context, by *loader, files *files, version int64, replaced *Model) (*Model, error) {
	start, p := time.Now(), files.Contents
	m := r.newModel(p, version)
	m.files = files.hold()
	m.loader.Store(by)
	problems := m.prepare(ctx, p)
	if diagnostic.Refusal(problems) == nil {
		problems = append(problems, m.place(p)...)
	}
	warn(m.log, problems)
	err := diagnostic.Refusal(problems)
	if err == nil {
		err = diagnostic.Refusal(p.File.Explain(m.start(ctx)))
	}
	if err != nil {
		m.close(context.Background())
		return nil, err
	}
	if replaced != nil && proto.Equal(replaced.Config.GetModelMetrics(), m.Config.GetModelMetrics()) {
		m.stats = replaced.stats
	} else {
		var buckets []float64
		for _, control := range m.Config.GetModelMetrics().GetMetricControl() {
			buckets = control.GetHistogramOptions().GetBuckets()
		}
		m.stats = stats.New(buckets)
	}
	m.measure()
	m.lastUsed.Store(time.Now().UnixNano())
	m.loadTime = time.Since(start)
	m.log.Info("loaded", zap.Duration("took", m.loadTime.Round(time.Millisecond)))
	return m, nil
}

func (r *Repository) newModel(p *folder.Contents, version int64) *Model {
	return &Model{
		Name: p.Name, Version: version, VersionName: p.VersionName(version), Config: proto.CloneOf(p.Config),
		repository: r, released: make(chan struct{}, 1),
		log: r.log.With(zap.String("model", p.Name), zap.Int64("version", version)),
	}
}

// prepare has the backend complete the config, and checks the result.
func (m *Model) prepare(ctx context.Context, p *folder.Contents) []diagnostic.Problem {
	err := guard(func() (err error) {
		m.opened, err = p.Backend.Open(ctx, backend.Spec{
			Config: m.Config, Version: m.Version, Dir: p.Dir, VersionDir: p.Dirs[m.Version],
			Complete: !m.repository.options.Strict || m.files != nil && m.files.step, Unbatched: p.File.Unbatched(),
			Log: m.log, Host: &host{model: m, instance: noInstance},
		})
		return err
	})
	if err != nil {
		m.opened = nil
		return p.File.Explain(err)
	}
	problems := p.File.Validate(m.Config, false)
	m.sizeOpen = config.LeavesSizeOpen(m.Config)
	config.FillDefaults(m.Config)
	m.Traits = backend.TraitsOf(m.Config)
	labels, unread := p.ReadLabels()
	m.labels, problems = labels, append(problems, unread...)
	m.signature = newSignature(m.Config)
	m.signature.lenient, _ = m.opened.(lenient)
	if unchecked, ok := m.opened.(backend.Unchecked); ok && unchecked.Unchecked() {
		m.signature.open = true
	}
	return problems
}

// place decides where the instances run.
func (m *Model) place(p *folder.Contents) (problems []diagnostic.Problem) {
	device := m.repository.options.Device
	hardware := config.Hardware{RequireGPU: device == "cuda", GPUs: func() (int, error) {
		return 0, fmt.Errorf("the %s backend has no GPU support", p.Backend.Info().Name)
	}}
	if accelerated, ok := m.opened.(backend.Accelerated); ok {
		hardware.GPUs, hardware.RequireForAuto = accelerated.GPUs, true
	}
	if device == "cpu" {
		hardware.GPUs = func() (int, error) { return 0, errors.New("the server runs with --device=cpu") }
	}
	if parallel, ok := m.opened.(backend.Parallel); ok {
		hardware.CPUInstances = parallel.DefaultInstances()
	}
	m.specs, problems = p.File.Place(m.Config, hardware)
	for _, problem := range problems {
		m.placement = append(m.placement, problem.Message)
	}
	return problems
}

// start initializes and warms up the instances, side by side, and puts them to work.
func (m *Model) start(ctx context.Context) error {
	state, err := m.initialState()
	if err != nil {
		return err
	}
	options := &m.repository.options
	m.batcher = batcher.New(batcher.Options{
		Config: m.Config, Instances: len(m.specs), InitialState: state, Log: m.log,
		Limits: options.Limits, Shared: options.SharedLimits, Admission: options.Admission, SizeOpen: m.sizeOpen,
	})
	m.instances = make([]backend.Instance, len(m.specs))
	errs := make([]error, len(m.specs))
	var all sync.WaitGroup
	for i, spec := range m.specs {
		spec.Host = &host{model: m, instance: i}
		spec.SetHealth = func(reason error) { m.batcher.SetHealth(i, reason) }
		all.Go(func() {
			errs[i] = guard(func() error {
				instance, err := m.opened.Initialize(ctx, spec)
				if err != nil {
					return err
				}
				m.instances[i] = instance
				return m.warmUp(ctx, instance)
			})
		})
	}
	all.Wait()
	if err := cmp.Or(errs...); err != nil { // The instances of one model fail alike.
		return err
	}
	m.batcher.Start(m.instances)
	return nil
}

// guard turns a panic in a backend's code into an error.
func guard(call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the model panicked: %v", cause)
		}
	}()
	return call()
}

// close finalizes whatever of the model has been set up. It waits for running batches until
// the context ends.
func (m *Model) close(patience context.Context) {
	defer m.files.release()
	defer m.steps.close(patience)
	if m.batcher != nil {
		stopped := m.batcher.Close()
		select {
		case <-stopped:
		case <-patience.Done():
			select { // A batch whose requests have ended is about to return.
			case <-stopped:
			case <-time.After(batchGrace):
			}
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), finalizeTime)
	defer cancel()
	errs := make([]error, len(m.instances)+1)
	var all sync.WaitGroup
	for i, instance := range m.instances {
		if instance != nil {
			all.Go(func() { errs[i] = guard(func() error { return instance.Finalize(ctx) }) })
		}
	}
	all.Wait()
	if m.opened != nil {
		errs[len(m.instances)] = guard(m.opened.Close)
	}
	if err := errors.Join(errs...); err != nil {
		m.log.Error("failed to finalize", zap.Error(err))
	}
}

// Labels returns the lines of an output's label file, which must not be changed.
func (m *Model) Labels(output string) []string { return m.labels[output] }

// ready returns why the model cannot serve, or nil. It asks the instances that have a say.
func (m *Model) ready(ctx context.Context) error {
	if err := m.batcher.Health(); err != nil {
		return err
	}
	for i, instance := range m.instances {
		if prober, ok := instance.(backend.Prober); ok && m.batcher.InService(i) {
			if err := guard(func() error { return prober.Ready(ctx) }); err != nil {
				return err
			}
		}
	}
	return nil
}

// devices describes where the instances run, as in "cpu x2".
func (m *Model) devices() string {
	if m.Traits.Ensemble {
		return "ensemble"
	}
	var names []string
	counts := map[string]int{}
	for _, spec := range m.specs {
		name := strings.ToLower(strings.TrimPrefix(spec.Kind.String(), "KIND_"))
		if spec.Kind == inference.ModelInstanceGroup_KIND_GPU {
			name = "cuda:" + strconv.Itoa(spec.Device)
		}
		if counts[name]++; !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	for i, name := range names {
		if counts[name] > 1 {
			names[i] = fmt.Sprintf("%s x%d", name, counts[name])
		}
	}
	return strings.Join(names, ", ")
}
