package budget

import (
	"context"
	"sync/atomic"
)

// A Permit is one request's share of a Budget. It starts with one holder, and the last Release
// gives back all that was reserved. It is safe for concurrent use.
//
// A Permit is also the request's context, which is how it reaches ensemble steps and backends: see
// From. A nil Permit counts nothing and allows everything, but has no Admit, Held, Begin or Budget.
type Permit struct {
	context.Context
	budget  *Budget
	held    atomic.Int64
	holders atomic.Int32
	begun   atomic.Bool
}

// NewPermit returns a permit that holds nothing yet, and is a child of the context.
func (b *Budget) NewPermit(ctx context.Context) *Permit {
	p := &Permit{Context: ctx, budget: b}
	p.holders.Store(1)
	return p
}

type permitKey struct{}

// Value implements context.Context.
func (p *Permit) Value(key any) any {
	if key == (permitKey{}) {
		return p
	}
	return p.Context.Value(key)
}

// From returns the permit of the request that a context belongs to, or nil if no caller sent it.
func From(ctx context.Context) *Permit {
	p, _ := ctx.Value(permitKey{}).(*Permit)
	return p
}

// Budget returns the budget that the permit draws on.
func (p *Permit) Budget() *Budget { return p.budget }

// Held returns how much the permit has reserved.
func (p *Permit) Held() int64 { return p.held.Load() }

// Admit reserves for a request that is still arriving, and waits up to five seconds if the budget is
// full. Meanwhile the request holds what it has reserved before, and buffered bytes in its transport.
func (p *Permit) Admit(size, buffered int64) error {
	b := p.budget
	if total := p.held.Load() + min(size, 1<<62); total > b.limit {
		return b.refuseForGood(total)
	}
	if !b.take(size, b.limit) {
		if err := b.wait(p, size, p.held.Load()+buffered); err != nil {
			return err
		}
	}
	p.held.Add(size)
	return nil
}

// Reserve comes before an allocation whose size is up to the caller, such as a decoded picture. It
// never waits. It fails if the request alone would be past the limit, or all of them past the ceiling.
func (p *Permit) Reserve(size int64) error {
	if p == nil || size <= 0 {
		return nil
	}
	b := p.budget
	if total := p.held.Load() + min(size, 1<<62); total > b.limit {
		return b.refuseForGood(total)
	}
	if !b.take(size, b.ceiling) {
		return b.refuse(size)
	}
	p.held.Add(size)
	return nil
}

// Try reserves for a shortcut that the caller can do without, if the budget has room for it.
func (p *Permit) Try(size int64) bool {
	if p == nil {
		return true
	}
	fits := p.budget.take(size, p.budget.limit)
	if fits {
		p.held.Add(size)
	}
	return fits
}

// Overdrawn is that of the budget.
func (p *Permit) Overdrawn() bool { return p != nil && p.budget.Overdrawn() }

// Charge counts memory that exists already, such as an answer, whatever the limit.
func (p *Permit) Charge(size int64) {
	if p != nil && size > 0 {
		p.held.Add(size)
		p.budget.Add(size)
	}
}

// Return gives back a part of what was reserved or charged. After the last Release it does nothing.
func (p *Permit) Return(size int64) {
	for p != nil && size > 0 {
		held := p.held.Load()
		if size = min(size, held); p.held.CompareAndSwap(held, held-size) {
			p.budget.Add(-size)
			return
		}
	}
}

// Begin notes that a model has begun the request's work, which from then on is never held back.
func (p *Permit) Begin() { p.begun.Store(true) }

// Begun reports whether Begin was called.
func (p *Permit) Begun() bool { return p.begun.Load() }

// Retain adds a holder. Work that outlives its request may do so after the last Release.
func (p *Permit) Retain() {
	if p != nil {
		p.holders.Add(1)
	}
}

// Release removes a holder.
func (p *Permit) Release() {
	if p != nil && p.holders.Add(-1) == 0 {
		p.budget.Add(-p.held.Swap(0))
	}
}
