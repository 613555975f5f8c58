// Package batcher queues a model's requests and groups them for its free instances. It knows
// nothing of protocols or disk.
package batcher

import (
	"cmp"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/cost"
	"github.com/nerite-server/nerite/proto/inference"
)

// sweepInterval bounds how long a cancelled job stays queued. Looking now and then is far
// cheaper than watching every job's context.
const sweepInterval = 20 * time.Millisecond

// Options describes the model that a Batcher serves. Only Config is required.
type Options struct {
	// Config says how requests are queued and batched. It must not change afterwards.
	Config *inference.ModelConfig
	// Instances is how many Start will get. The default is one.
	Instances int
	// InitialState holds, for each state of a sequence, what its first request gets.
	InitialState []backend.Tensor
	Limits       Limits
	// Shared bounds the queues of all models together, or is nil.
	Shared *SharedLimits
	// Admission refuses at once what cannot be answered before its context's deadline.
	Admission bool
	// SizeOpen lets the Batcher choose smaller batches than the config allows, where they cost no more.
	SizeOpen bool
	Log      *zap.Logger
}

// A strategy keeps the waiting jobs and decides what runs. The Batcher's lock guards it. It hands
// the jobs that it gives up to the reject function that it was made with.
type strategy interface {
	add(job *Job, now time.Time) error
	// next appends to batch what the instance should run now or, if nothing, may return how soon
	// to ask again.
	next(instance int, now time.Time, batch []*Job) ([]*Job, time.Duration)
	// sweep drops what was cancelled or has expired, and returns the next expiry, if any.
	sweep(now time.Time) time.Time
	// setHealth follows an instance out of service, or with a nil reason back in.
	setHealth(instance int, reason error)
	// flush gives up every waiting job.
	flush(reason error)
}

type rejection struct {
	job *Job
	err error
}

// A Batcher schedules the requests of one version of a model.
type Batcher struct {
	options   Options
	traits    backend.Traits
	ordered   bool
	sequences *sequencer // Also the strategy, for a stateful model.
	workers   sync.WaitGroup

	mu         sync.Mutex // Guards the fields below.
	strategy   strategy
	instances  []instance
	idle       []int // The latest to become idle, whose caches are warm, comes last.
	waiting    usage
	layout     *backend.Layout
	costs      *cost.Model // Nil unless the instances teach one.
	recent     cost.Recent
	dispatched int         // The jobs in the latest batch of every instance.
	gathering  bool        // An instance is in gather.
	prompt     int         // How many batches may start without that.
	lone       int         // How many gatherings in a row were in vain.
	rejected   []rejection // To be told by unlock.
	lastTurn   chan struct{}
	timer      *time.Timer
	timerAt    time.Time
	sweepAt    time.Time
	closed     error
	noneOpen   chan struct{} // Closed when the last sequence ends, once somebody waits for that.
}

type instance struct {
	backend.Instance
	work  chan []*Job // Nil asks it to gather.
	spare []*Job
	down  error
}

// New returns a Batcher that takes jobs once it is started.
func New(options Options) *Batcher {
	config := options.Config
	options.Instances, options.Log = max(options.Instances, 1), cmp.Or(options.Log, zap.NewNop())
	b := &Batcher{
		options: options,
		traits:  backend.TraitsOf(config),
		layout:  backend.NewLayout(config, backend.Padding{}),
		ordered: config.GetDynamicBatching().GetPreserveOrdering() ||
			config.GetSequenceBatching().GetOldest().GetPreserveOrdering(),
		instances: make([]instance, options.Instances),
	}
	if b.traits.Stateful {
		b.sequences = newSequencer(options, b.layout, b.reject)
		b.strategy = b.sequences
	} else {
		b.strategy = newQueue(b)
	}
	b.timer = time.AfterFunc(time.Hour, b.wake)
	b.timer.Stop()
	return b
}

// Start puts the instances to work. There are as many as the options said.
func (b *Batcher) Start(instances []backend.Instance) {
	b.mu.Lock()
	defer b.unlock()
	for i := range slices.Backward(instances) {
		b.instances[i].Instance = instances[i]
		if merger, ok := instances[i].(backend.Merger); ok {
			b.layout = merger.Layout()
		}
		if taught, ok := instances[i].(interface{ Cost() *cost.Model }); ok {
			b.costs = taught.Cost()
		}
		if !b.traits.Ensemble {
			b.instances[i].work = make(chan []*Job, 1)
			b.idle = append(b.idle, i)
			b.workers.Go(func() { b.work(i) })
		}
	}
}

// Enqueue takes a job. Unless it returns an error, the job's Out gets a final response.
func (b *Batcher) Enqueue(job *Job) error {
	now := time.Now()
	job.prepare(b, now)
	if b.traits.Ensemble {
		job.start(0, &Execution{Rows: job.Rows}, now)
		b.execute(0, []*Job{job}, nil)
		return nil
	}
	b.mu.Lock()
	defer b.unlock()
	if err := b.admit(job, now); err != nil {
		return err
	}
	if err := b.strategy.add(job, now); err != nil {
		return err
	}
	b.count(job, 1)
	if !job.expires.IsZero() && job.expires.Before(b.sweepAt) {
		b.sweepAt = job.expires
	}
	b.dispatch(now)
	return nil
}

// dispatch hands out what can run, and sets the timer for what cannot.
func (b *Batcher) dispatch(now time.Time) {
	if b.closed != nil {
		return
	}
	if !now.Before(b.sweepAt) {
		b.sweepAt = now.Add(sweepInterval)
		if expiry := b.strategy.sweep(now); !expiry.IsZero() && expiry.Before(b.sweepAt) {
			b.sweepAt = expiry
		}
	}
	wakeAt := b.sweepAt
	for i := len(b.idle) - 1; i >= 0 && b.waiting.requests > 0; i-- {
		index := b.idle[i]
		if b.instances[index].down != nil {
			continue
		}
		if b.gathers() {
			if !b.gathering {
				b.gathering, b.idle = true, slices.Delete(b.idle, i, i+1)
				b.instances[index].work <- nil
			}
			break
		}
		batch, wait := b.strategy.next(index, now, b.instances[index].spare[:0])
		if len(batch) > 0 {
			b.idle = slices.Delete(b.idle, i, i+1)
			b.hand(index, batch, now)
		} else if wait > 0 && now.Add(wait).Before(wakeAt) {
			wakeAt = now.Add(wait)
		}
	}
	if b.waiting.requests == 0 {
		if b.sequences == nil || len(b.sequences.known) == 0 {
			return
		}
		wakeAt = wakeAt.Add(b.sequences.maxIdle / 8) // Only idle sequences are left to expire.
	}
	if b.timerAt.IsZero() || wakeAt.Before(b.timerAt) {
		b.timerAt = wakeAt
		b.timer.Reset(wakeAt.Sub(now))
	}
}

func (b *Batcher) wake() {
	b.mu.Lock()
	defer b.unlock()
	b.timerAt = time.Time{}
	b.dispatch(time.Now())
}

func (b *Batcher) hand(index int, batch []*Job, now time.Time) {
	execution := &Execution{}
	for _, job := range batch {
		execution.Rows += job.Rows
		job.start(index, execution, now)
		if job.filler {
			continue
		}
		b.count(job, -1)
		if b.ordered && job.turn == nil {
			job.turn = &turn{previous: b.lastTurn, done: make(chan struct{})}
			b.lastTurn = job.turn.done
		}
	}
	b.dispatched += len(batch) - len(b.instances[index].spare)
	b.instances[index].spare, b.prompt = batch, max(b.prompt-1, 0)
	b.instances[index].work <- batch
}

func (b *Batcher) work(index int) {
	var requests []*backend.Request
	for batch := range b.instances[index].work {
		if batch == nil {
			b.gather(index)
			continue
		}
		runs := b.awaitMemory(batch)
		started := time.Now()
		if runs {
			requests = b.execute(index, batch, requests[:0])
		}
		now := time.Now()

		b.mu.Lock()
		// A batch that ended overdue may have been cut short, and must not make the model seem quick.
		if took := now.Sub(started); runs && (b.recent.QuickerThan(took) || !overdue(batch, now)) {
			b.recent.Observe(len(batch), took)
		}
		if b.sequences != nil {
			b.sequences.executed(batch, now)
		}
		clear(batch)
		b.idle = append(b.idle, index)
		b.dispatch(now)
		b.unlock()
	}
}

// execute runs one batch, and returns the scratch slice for the next.
func (b *Batcher) execute(index int, batch []*Job, scratch []*backend.Request) (requests []*backend.Request) {
	requests = scratch
	for _, job := range batch {
		requests = append(requests, &job.Request)
	}
	defer func() {
		if cause := recover(); cause != nil {
			b.options.Log.Error("the model panicked", zap.Any("cause", cause), zap.ByteString("stack", debug.Stack()))
			for _, job := range batch {
				if job.Place() == index { // And not rescheduled.
					job.Fail(fmt.Errorf("model '%s' panicked: %v", b.options.Config.GetName(), cause))
				}
			}
		}
		for _, job := range batch {
			job.place.CompareAndSwap(int32(index)+1, Executed+1)
		}
		clear(requests)
	}()
	b.instances[index].Execute(requests)
	return requests
}

func (b *Batcher) reject(job *Job, err error) {
	b.count(job, -1)
	b.rejected = append(b.rejected, rejection{job, err})
}

// unlock releases the lock and only then ends the rejected jobs, whose receivers may call back.
func (b *Batcher) unlock() {
	rejected := b.rejected
	b.rejected = nil
	if b.noneOpen != nil && b.sequences.open() == 0 {
		close(b.noneOpen)
		b.noneOpen = nil
	}
	b.mu.Unlock()
	for _, r := range rejected {
		r.job.abandon(r.err)
	}
}

// SetHealth takes an instance out of service, or with a nil reason puts it back.
func (b *Batcher) SetHealth(index int, reason error) {
	b.mu.Lock()
	defer b.unlock()
	b.instances[index].down = reason
	b.strategy.setHealth(index, reason)
	if err := b.health(); err != nil {
		b.strategy.flush(err)
	}
	b.dispatch(time.Now())
}

// Health returns why no instance is in service, or nil.
func (b *Batcher) Health() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.health()
}

func (b *Batcher) health() error {
	if b.closed != nil {
		return b.closed
	}
	for i := range b.instances {
		if b.instances[i].down == nil {
			return nil
		}
	}
	return backend.Errorf(backend.Unavailable, "model '%s' has no instance in service: %w",
		b.options.Config.GetName(), b.instances[0].down)
}

// Pending returns the number of waiting jobs.
func (b *Batcher) Pending() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return int(b.waiting.requests)
}

// Close fails the waiting jobs and takes no more. The channel is closed when no batch runs.
func (b *Batcher) Close() <-chan struct{} {
	b.mu.Lock()
	defer b.unlock()
	b.closed = backend.Errorf(backend.Unavailable, "model '%s' was unloaded", b.options.Config.GetName())
	b.strategy.flush(b.closed)
	b.timer.Stop()
	for i := range b.instances {
		if work := b.instances[i].work; work != nil {
			close(work)
		}
	}
	stopped := make(chan struct{})
	go func() {
		b.workers.Wait()
		close(stopped)
	}()
	return stopped
}

// InService reports whether an instance takes batches.
func (b *Batcher) InService(index int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.instances[index].down == nil
}
