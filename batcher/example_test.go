package batcher_test

import (
	"context"
	"fmt"
	"log"
	"sync"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/batcher"
	"github.com/nerite-server/nerite/proto/inference"
)

// printer is an instance that says how many requests each batch holds.
type printer struct{}

func (printer) Execute(batch []*backend.Request) {
	fmt.Println("a batch of", len(batch))
	for _, request := range batch {
		request.Reply()
	}
}

func (printer) Finalize(context.Context) error { return nil }

// A Batcher can be used without a repository, to batch the calls of one function. This one runs a
// batch when it has three rows, or when a row has waited for a minute.
func Example() {
	b := batcher.New(batcher.Options{Config: &inference.ModelConfig{
		MaxBatchSize: 3,
		SchedulingChoice: &inference.ModelConfig_DynamicBatching{
			DynamicBatching: &inference.ModelDynamicBatching{MaxQueueDelayMicroseconds: 60_000_000},
		},
	}})
	b.Start([]backend.Instance{printer{}})
	defer b.Close()

	var answered sync.WaitGroup
	for range 6 {
		answered.Add(1)
		err := b.Enqueue(&batcher.Job{
			Request: backend.Request{Context: context.Background()},
			Rows:    1,
			Out:     backend.SenderFunc(func(backend.Response) { answered.Done() }),
		})
		if err != nil {
			log.Fatal(err)
		}
	}
	answered.Wait()
	// Output:
	// a batch of 3
	// a batch of 3
}
