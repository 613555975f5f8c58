package gpu

import (
	"context"
	"fmt"
	"sync"
)

// lives has a *life for each GPU in use, by its number. A process has one CUDA context on a GPU,
// which all its models share, and which only a restart renews.
var lives sync.Map

type life struct {
	context.Context
	end context.CancelCauseFunc
}

func lifeOf(number int) *life {
	ctx, end := context.WithCancelCause(context.Background())
	found, _ := lives.LoadOrStore(number, &life{ctx, end})
	return found.(*life)
}

// OnFault calls f, in a goroutine of its own, once Check has found the GPU ruined, unless stop was called first.
func OnFault(number int, f func(error)) (stop func() bool) {
	l := lifeOf(number)
	return context.AfterFunc(l, func() { f(context.Cause(l)) })
}

// Check is for after a failure on a GPU. It returns an error if no more work can succeed there. To
// find out, it waits for the work that is under way.
func Check(number int) error {
	l := lifeOf(number)
	if l.Err() == nil {
		if err := fault(cudaLibrary, number); err != nil {
			l.end(fmt.Errorf("GPU %d has had a fatal error, and the server must be restarted: %w", number, err))
		}
	}
	return context.Cause(l)
}

// Fault returns what Check has found on any GPU, or nil.
func Fault() error {
	for _, l := range lives.Range {
		if err := context.Cause(l.(*life)); err != nil {
			return err
		}
	}
	return nil
}
