// Package budget bounds the memory that callers make the server hold.
//
// A request takes a Permit, and reserves on it before it allocates. The use of a Budget passes
// through three bands:
//
//   - Up to the limit, new requests are admitted. Past it they wait briefly, or are refused.
//   - Up to the ceiling, an eighth higher, admitted requests may still reserve, as for decoding.
//   - Past the ceiling lies only what models have made. That is counted and never refused, so work
//     that has begun always finishes. No model begins new work until the use is back at the ceiling.
//
// While nobody waits, taking and giving back cost one atomic operation each.
package budget

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// The two kinds of refusal.
var (
	ErrFull     = errors.New("the server is short of memory")
	ErrTooLarge = errors.New("the request is too large for the server's memory")
)

// IsRefusal reports whether an error is of either kind.
func IsRefusal(err error) bool { return errors.Is(err, ErrFull) || errors.Is(err, ErrTooLarge) }

// patience is how long a request waits for memory before it is refused.
const patience = 5 * time.Second

// A Budget is a weighted semaphore that can be overdrawn. It is safe for concurrent use.
type Budget struct {
	name           string
	limit, ceiling int64
	start          time.Time
	used           atomic.Int64
	// contended is set while anybody waits for memory to come back.
	contended atomic.Bool
	// These count the refusals of each kind, and the transfers that were cut off.
	full, tooLarge, cuts atomic.Uint64

	mu      sync.Mutex // Guards the fields below.
	waiters []*waiter  // Oldest first.
	// parked is the memory that the waiters hold while they wait.
	parked int64
	// overdraft is nil unless a model has found the use past the ceiling, and it is there still.
	overdraft *overdraft
	transfers map[*Transfer]struct{}
	swept     time.Time
}

type waiter struct {
	size     int64
	admitted chan struct{}
}

type overdraft struct {
	began  time.Time
	repaid chan struct{}
}

// New returns a Budget of limit bytes. Refusals call it by the name, such as that of its flag.
func New(name string, limit int64) *Budget {
	return &Budget{name: name, start: time.Now(), limit: limit, ceiling: limit + limit/8, transfers: map[*Transfer]struct{}{}}
}

// Limit returns the size of the budget.
func (b *Budget) Limit() int64 { return b.limit }

// Used returns how much is held, which may be more than the limit.
func (b *Budget) Used() int64 { return b.used.Load() }

// Add counts memory that exists already, whatever the limit. A negative size gives memory back.
func (b *Budget) Add(size int64) {
	if b.used.Add(size); size < 0 && b.contended.Load() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.wake()
	}
}

// take counts size unless the use would then be past the bound.
func (b *Budget) take(size, bound int64) bool {
	for used := b.used.Load(); used+size <= bound; used = b.used.Load() {
		if b.used.CompareAndSwap(used, used+size) {
			return true
		}
	}
	return false
}

// wake admits each waiter that fits. A large one does not hold up the small ones behind it.
func (b *Budget) wake() {
	b.waiters = slices.DeleteFunc(b.waiters, func(w *waiter) bool {
		fits := b.take(w.size, b.limit)
		if fits {
			close(w.admitted)
		}
		return fits
	})
	if b.overdraft != nil && b.used.Load() <= b.ceiling {
		close(b.overdraft.repaid)
		b.overdraft = nil
	}
	b.contended.Store(len(b.waiters) > 0 || b.overdraft != nil)
}

// wait takes size once it fits. The waiters together may hold an eighth of the limit meanwhile.
func (b *Budget) wait(ctx context.Context, size, holding int64) error {
	w := &waiter{size, make(chan struct{})}
	b.mu.Lock()
	if b.parked > 0 && b.parked+holding > b.limit/8 {
		b.mu.Unlock()
		return b.refuse(size)
	}
	b.waiters, b.parked = append(b.waiters, w), b.parked+holding
	b.contended.Store(true)
	b.wake() // Memory may have come back before contended was set.
	b.mu.Unlock()

	b.await(ctx, w.admitted, time.Now().Add(patience))

	b.mu.Lock()
	b.parked -= holding
	at := slices.Index(b.waiters, w)
	if at >= 0 {
		b.waiters = slices.Delete(b.waiters, at, at+1)
	}
	b.mu.Unlock()
	switch {
	case at < 0:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return b.refuse(size)
}

// await reports whether done was closed in time. Meanwhile it cuts off the clients that have stalled.
func (b *Budget) await(ctx context.Context, done <-chan struct{}, deadline time.Time) bool {
	for left := time.Until(deadline); left > 0; left = time.Until(deadline) {
		b.cutStalled()
		select {
		case <-done:
			return true
		case <-ctx.Done():
			return false
		case <-time.After(min(left, sweepTime)):
		}
	}
	return false
}

// Overdrawn reports whether what models have made has taken the use past the ceiling.
func (b *Budget) Overdrawn() bool { return b.used.Load() > b.ceiling }

// AwaitRepayment holds a model back from new work while the budget is overdrawn. Once an overdraft
// has lasted five seconds it refuses instead, since what would end it may be queued behind that work.
func (b *Budget) AwaitRepayment(ctx context.Context) error {
	b.mu.Lock()
	if b.overdraft == nil {
		b.overdraft = &overdraft{time.Now(), make(chan struct{})}
	}
	o := b.overdraft
	b.contended.Store(true)
	b.wake()
	over := b.overdraft == nil
	b.mu.Unlock()
	if over || b.await(ctx, o.repaid, o.began.Add(patience)) || ctx.Err() != nil {
		return ctx.Err()
	}
	b.full.Add(1)
	return fmt.Errorf("%w: requests and their answers hold %d bytes, which is past %s=%d; try again later", ErrFull, b.Used(), b.name, b.limit)
}

func (b *Budget) refuse(size int64) error {
	b.full.Add(1)
	b.cutStalled()
	return fmt.Errorf("%w: the request needs %d bytes, and %d are in use of %s=%d; try again later", ErrFull, size, b.Used(), b.name, b.limit)
}

func (b *Budget) refuseForGood(size int64) error {
	b.tooLarge.Add(1)
	return fmt.Errorf("%w: it needs at least %d bytes, so it can never fit in %s=%d", ErrTooLarge, size, b.name, b.limit)
}
