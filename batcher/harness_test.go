package batcher

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	"google.golang.org/protobuf/encoding/prototext"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/cost"
	"github.com/nerite-server/nerite/proto/inference"
)

type executor func([]*backend.Request)

func (e executor) Execute(batch []*backend.Request) { e(batch) }
func (executor) Finalize(context.Context) error     { return nil }

// A merger is an instance whose input x may be padded, and whose costs are known.
type merger struct {
	backend.Instance
	costs *cost.Model
}

func (m merger) Cost() *cost.Model { return m.costs }

func (merger) Layout() *backend.Layout {
	return backend.NewLayout(nil, backend.Padding{Axes: map[string]int{"x": 1}})
}

// A rig is a Batcher on fake time. Unless it is given another, its model takes a second a batch.
type rig struct {
	*Batcher
	t     *testing.T
	began time.Time

	mu      sync.Mutex
	batches []string
	ends    []string
}

func newRig(t *testing.T, pbtxt string, options Options, execute executor) *rig {
	t.Helper()
	return newTaughtRig(t, pbtxt, nil, options, execute)
}

func newTaughtRig(t *testing.T, pbtxt string, costs *cost.Model, options Options, execute executor) *rig {
	t.Helper()
	options.Config, options.Log, options.Instances = &inference.ModelConfig{}, zap.NewNop(), max(options.Instances, 1)
	if err := prototext.Unmarshal([]byte(pbtxt), options.Config); err != nil {
		t.Fatal(err)
	}
	r := &rig{Batcher: New(options), t: t, began: time.Now()}
	if execute == nil {
		execute = func(batch []*backend.Request) {
			time.Sleep(time.Second)
			for _, request := range batch {
				request.Reply()
			}
		}
	}
	instances := make([]backend.Instance, options.Instances)
	for i := range instances {
		instances[i] = executor(func(batch []*backend.Request) {
			ids := ""
			for _, request := range batch {
				ids += request.ID + map[bool]string{true: "_"}[request.ID == ""]
			}
			r.note(&r.batches, ids, nil)
			execute(batch)
		})
		if costs != nil {
			instances[i] = merger{instances[i], costs}
		}
	}
	r.Start(instances)
	t.Cleanup(func() { <-r.Close() })
	return r
}

func (r *rig) note(into *[]string, id string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	entry := fmt.Sprintf("%s@%v", id, time.Since(r.began))
	if err != nil {
		entry += map[backend.Code]string{backend.Unavailable: "!unavailable", backend.Cancelled: "!cancelled",
			backend.InvalidArgument: "!invalid", backend.Internal: "!internal"}[backend.CodeOf(err)]
	}
	*into = append(*into, entry)
}

// send queues a job of one row of the given width. A refusal counts as its end.
func (r *rig) send(id string, width int, changes ...func(*Job)) {
	job := &Job{Rows: 1, Out: backend.SenderFunc(func(response backend.Response) {
		if response.Final {
			r.note(&r.ends, id, response.Err)
		}
	})}
	job.ID, job.Context = id, context.Background()
	job.Inputs = []backend.Tensor{backend.NewTensor("x", []int64{1, int64(width)}, make([]int32, width))}
	for _, change := range changes {
		change(job)
	}
	if err := r.Enqueue(job); err != nil {
		r.note(&r.ends, id, err)
	}
}

func (r *rig) sendAll(ids string, changes ...func(*Job)) {
	for _, id := range ids {
		r.send(string(id), 1, changes...)
	}
}

// expect lets an hour pass, and compares what ran or ended, and when.
func (r *rig) expect(record *[]string, want string) {
	r.t.Helper()
	time.Sleep(time.Hour)
	r.mu.Lock()
	defer r.mu.Unlock()
	if got := strings.Join(*record, " "); got != want {
		r.t.Errorf("got  %s\nwant %s", got, want)
	}
}
