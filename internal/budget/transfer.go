package budget

import (
	"fmt"
	"io"
	"sync/atomic"
	"time"
)

const (
	// stallTime is how long a client may take over one piece of a transfer while others lack memory.
	// It is less than their patience, so that they get what the client gives up.
	stallTime = 3 * time.Second
	// sweepTime is the least time between two looks for stalled transfers.
	sweepTime = time.Second
)

// Piece is how much a client has to send or read in one go, so as not to count as stalled.
const Piece = 128 << 10

// A Transfer is memory that waits on a client, who is to send a body or read an answer. While the
// budget has room, the client may take its time. When others are refused, one that has stalled is
// cut off, or a few dead clients would shut everybody out. The methods do nothing on a nil Transfer.
type Transfer struct {
	budget  *Budget
	cut     func()
	wasCut  atomic.Bool
	allowed time.Duration
	// since is when the client's turn began, by Budget.now, or zero while it is not its turn.
	since atomic.Int64
}

// WorthWatching reports whether a transfer of this size needs a Watch, which costs a lock. Small
// ones matter only when there are so many that the budget is half full.
func (b *Budget) WorthWatching(size int64) bool { return size >= Piece || b.used.Load() > b.limit/2 }

// Watch starts a Transfer, and End must follow. cut is called at most once, never after End has
// returned, and must neither block nor call the Budget.
func (b *Budget) Watch(cut func()) *Transfer { return b.watch(cut, stallTime) }

// WatchLonger is Watch for a cut that harms other calls too, and so comes three times as late.
func (b *Budget) WatchLonger(cut func()) *Transfer { return b.watch(cut, 3*stallTime) }

// now is never zero.
func (b *Budget) now() int64 { return int64(time.Since(b.start)) + 1 }

func (b *Budget) watch(cut func(), allowed time.Duration) *Transfer {
	t := &Transfer{budget: b, cut: cut, allowed: allowed}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.transfers[t] = struct{}{}
	return t
}

// Expect says that the server waits for the client's next piece from now on.
func (t *Transfer) Expect() {
	if t != nil {
		t.since.Store(t.budget.now())
	}
}

// Advance says that a piece has got through. Unlike Expect, it does not end a Pause.
func (t *Transfer) Advance() {
	if t != nil {
		if since := t.since.Load(); since != 0 {
			t.since.CompareAndSwap(since, t.budget.now())
		}
	}
}

// Pause says that the server does not wait for the client until the next Expect.
func (t *Transfer) Pause() {
	if t != nil {
		t.since.Store(0)
	}
}

// End may be called more than once.
func (t *Transfer) End() {
	if t != nil {
		t.budget.mu.Lock()
		defer t.budget.mu.Unlock()
		delete(t.budget.transfers, t)
	}
}

// Stalled returns the refusal of a client that has stalled.
func (b *Budget) Stalled() error {
	return fmt.Errorf("%w: the client has stalled, while others wait for the memory that it holds of %s=%d", ErrFull, b.name, b.limit)
}

// Reader returns a reader that expects each Piece in time. Its error is Stalled once it is cut off.
func (t *Transfer) Reader(from io.Reader) io.Reader { return &pacedReader{transfer: t, from: from} }

// A pacedReader counts only the time inside Read, since the server may itself wait between two.
type pacedReader struct {
	transfer *Transfer
	from     io.Reader
	// These are of the current piece.
	count  int
	waited int64
}

func (r *pacedReader) Read(into []byte) (int, error) {
	start := r.transfer.budget.now()
	r.transfer.since.Store(start - r.waited)
	n, err := r.from.Read(into)
	r.transfer.Pause()
	if r.count, r.waited = r.count+n, r.waited+r.transfer.budget.now()-start; r.count >= Piece {
		r.count, r.waited = 0, 0
	}
	return n, r.transfer.Explain(err)
}

// Explain replaces the error of a transfer that was cut off with Stalled.
func (t *Transfer) Explain(err error) error {
	if err != nil && t != nil && t.wasCut.Load() {
		return t.budget.Stalled()
	}
	return err
}

func (b *Budget) cutStalled() {
	now := time.Now()
	b.mu.Lock()
	defer b.mu.Unlock()
	if now.Sub(b.swept) < sweepTime {
		return
	}
	b.swept = now
	for t := range b.transfers {
		if since := t.since.Load(); since != 0 && b.now()-since >= int64(t.allowed) {
			delete(b.transfers, t)
			b.cuts.Add(1)
			t.wasCut.Store(true)
			t.cut()
		}
	}
}
