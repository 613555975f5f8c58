package python

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/nerite-server/nerite/backend"
)

const (
	// outputGrace is how long the last output of a dead worker is read. A child that outlives it
	// could keep the pipes open for ever.
	outputGrace = 200 * time.Millisecond
	// exitGrace is how long an unloaded worker may take to leave execute, and to exit after finalize.
	exitGrace = 2 * time.Second
)

// A worker is one process of a model, from its start to its end. It is never restarted.
type worker struct {
	model         *model
	process       *process
	work, control *channel
	owner         atomic.Pointer[owner]
	// alive ends when the process has, with the reason as its cause. Every goroutine but those
	// that deliver streams has returned when gone is closed.
	alive   context.Context
	end     context.CancelCauseFunc
	gone    chan struct{}
	running sync.WaitGroup

	mu       sync.Mutex // Guards the fields below.
	lastID   uint64
	requests map[uint64]*exchange
	calls    map[uint64]chan *fields
	blsCalls map[uint64]*blsCall
	killed   error // Why the server has killed the process.
	stderr   []string
	pipeline pipeline
	exited   bool
}

// An owner is who a worker runs for: at first the model, and then one of its instances.
type owner struct {
	host backend.Host
	log  *zap.Logger
	// onExit is called when the worker has ended, before its requests fail. It may be nil.
	onExit func(error)
}

// startWorker returns a worker that has imported the model.
func startWorker(ctx context.Context, m *model) (*worker, error) {
	args := []string{m.adapter, m.file, filepath.Dir(m.spec.Dir)}
	p, err := startProcess(m.env, args, m.debug, m.spec.Log)
	if err != nil {
		return nil, err
	}
	w := &worker{
		model: m, process: p, work: newChannel(p.work), control: newChannel(p.control),
		gone:     make(chan struct{}),
		requests: map[uint64]*exchange{}, calls: map[uint64]chan *fields{}, blsCalls: map[uint64]*blsCall{},
	}
	w.pipeline.room.L = &w.mu
	w.owner.Store(&owner{host: m.spec.Host, log: m.spec.Log})
	w.alive, w.end = context.WithCancelCause(context.Background())
	go w.run()

	if limit := m.backend.startLimit; limit > 0 && !m.debug {
		timer := time.AfterFunc(limit, func() { w.kill(fmt.Errorf("did not start within %v", limit)) })
		err = w.call(ctx, w.work, "hello", nil, nil)
		timer.Stop()
	}
	if err == nil {
		err = w.call(ctx, w.work, "load", m.loadArgument(), nil)
	}
	if err != nil {
		w.stop()
		return nil, err
	}
	return w, nil
}

func (w *worker) log() *zap.Logger { return w.owner.Load().log }

func (w *worker) run() {
	defer close(w.gone)
	p := w.process
	var reading sync.WaitGroup
	reading.Go(w.read)
	reading.Go(func() { relayLines(p.stdout, func(line string) { w.log().Info(line) }) })
	reading.Go(func() { relayLines(p.stderr, w.logStderr) })
	w.running.Go(func() { w.work.flush(w.alive) })
	w.running.Go(func() { w.control.flush(w.alive) })

	how := p.wait()
	timer := time.AfterFunc(outputGrace, func() { _ = errors.Join(p.answers.Close(), p.stdout.Close(), p.stderr.Close()) })
	reading.Wait()
	timer.Stop()
	w.handleExit(how)
	w.running.Wait()
	p.close()
}

func (w *worker) logStderr(line string) {
	w.log().Info(line, zap.String("stream", "stderr"))
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stderr = append(w.stderr[max(len(w.stderr)-19, 0):], line)
}

// handleExit fails every request and call that waited for the process.
func (w *worker) handleExit(how string) {
	w.mu.Lock()
	cause := w.killed
	if cause == nil {
		cause = errors.New(how)
	}
	requests := w.requests
	w.requests, w.exited = nil, true
	w.mu.Unlock()

	err := backend.Errorf(backend.CodeOf(cause), "the Python worker of model %q %w", w.model.spec.Config.GetName(), cause)
	if onExit := w.owner.Load().onExit; onExit != nil {
		onExit(err)
	}
	w.end(err)
	for _, x := range requests {
		w.deliver(x, delivery{response: backend.Response{Err: err, Final: true}})
	}
	w.cancelBLSCalls()
	// This lets Execute return. It comes last, so that the instance is out of service before the
	// batcher looks for one to take the next batch.
	w.endBatches(math.MaxUint32)
}

// kill ends the process. The reason continues a sentence that begins with "the worker".
func (w *worker) kill(reason error) {
	w.mu.Lock()
	if w.killed == nil {
		w.killed = reason
	}
	w.mu.Unlock()
	w.process.kill()
}

// stop kills the process and waits until nothing is left of it.
func (w *worker) stop() {
	w.kill(backend.Errorf(backend.Unavailable, "was stopped"))
	<-w.gone
}

// finalize lets the model clean up, and then stops the worker. A model that is stuck in execute
// would never get to its finalize, so it is stopped without.
func (w *worker) finalize(ctx context.Context) error {
	defer w.stop()
	w.mu.Lock()
	w.killed = backend.Errorf(backend.Unavailable, "was stopped")
	for id := range w.requests { // This wakes a send that waits for its client.
		w.control.post(&frame{kind: kindCancel, id: id})
	}
	w.mu.Unlock()
	stuck := time.AfterFunc(exitGrace, func() {
		if !w.model.debug && w.isExecuting() {
			w.log().Warn("the model is unloaded without its finalize, because execute has not returned")
			w.process.kill()
		}
	})
	defer stuck.Stop()
	err := w.call(ctx, w.work, "finalize", nil, nil)
	select {
	case <-w.alive.Done():
	case <-ctx.Done():
	case <-time.After(exitGrace):
	}
	return err
}

// call runs one of the worker's methods. The result, unless it is nil, is filled from JSON.
func (w *worker) call(ctx context.Context, via *channel, method string, argument, result any) error {
	replied := make(chan *fields, 1)
	w.mu.Lock()
	w.lastID++
	id := w.lastID
	w.calls[id] = replied
	w.mu.Unlock()
	via.post(&frame{kind: kindCall, id: id, fields: &fields{Method: method, Argument: marshal(argument)}})
	select {
	case <-ctx.Done():
		return fmt.Errorf("waiting for the model's %s: %w", method, context.Cause(ctx))
	case reply := <-replied:
		return decodeReply(reply, result)
	case <-w.alive.Done():
	}
	if len(replied) > 0 {
		return decodeReply(<-replied, result)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.stderr) == 0 {
		return context.Cause(w.alive)
	}
	return fmt.Errorf("%w, after writing:\n%s", context.Cause(w.alive), strings.Join(w.stderr, "\n"))
}

func decodeReply(reply *fields, result any) error {
	if reply.Error != nil || result == nil {
		return reply.Error.err()
	}
	return json.Unmarshal(reply.Result, result)
}

// read handles the worker's frames. Nothing that it calls may block for long.
func (w *worker) read() {
	reader := bufio.NewReaderSize(w.process.answers, 32<<10)
	for {
		f, err := readFrame(reader)
		if err == nil {
			err = w.handle(&f)
			f.buffer.Release()
		}
		if errors.Is(err, errMalformed) {
			w.kill(fmt.Errorf("was stopped after it sent a %w", err))
			return
		}
		if err != nil {
			// A process that exits closes its socket first. It gets a moment to finish, because its
			// exit status explains more than the closed socket does.
			time.AfterFunc(exitGrace, func() { w.kill(errors.New("closed its connection to the server")) })
			return
		}
	}
}

var logLevels = []zapcore.Level{zap.InfoLevel, zap.WarnLevel, zap.ErrorLevel, zap.DebugLevel}

func (w *worker) handle(f *frame) error {
	switch {
	case f.kind == kindResponse:
		w.respond(f)
	case f.kind == kindIdle:
		w.endBatches(1)
	case f.kind == kindRequest && len(f.names) >= 2:
		w.infer(f)
	case f.kind == kindCancel || f.kind == kindCredit:
		w.controlBLSCall(f)
	case f.kind == kindCall && f.fields != nil:
		w.serve(f)
	case f.kind == kindReply && f.fields != nil:
		w.mu.Lock()
		defer w.mu.Unlock()
		if replied := w.calls[f.id]; replied != nil {
			delete(w.calls, f.id)
			replied <- f.fields
		}
	case f.kind == kindLog && len(f.names) == 1 && f.count < uint64(len(logLevels)):
		w.log().Log(logLevels[f.count], f.names[0])
	case f.kind == kindMeasure:
		w.model.metrics.measure(f.id, f.flags&flagReplace != 0, math.Float64frombits(f.count))
	default:
		return fmt.Errorf("%w of kind %d", errMalformed, f.kind)
	}
	return nil
}
