package backend

import (
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/nerite-server/nerite/internal/memory"
)

// A Buffer is reference-counted memory behind one or more tensors. It starts with one holder,
// and the last Release frees it. Retain and Release do nothing on a nil Buffer.
type Buffer struct {
	holders atomic.Int32
	data    []byte
	pool    *sync.Pool
	free    func()
}

const (
	smallestShift = 6  // Go aligns an allocation whose size is a power of two from 64 to 64.
	pageShift     = 15 // Anything larger gets pages of its own, and so is aligned whatever its size.
	largestShift  = 26 // Anything larger is not worth keeping.
)

var pools [(largestShift + 1) * 8]sync.Pool

// sizeClass returns the pool for a size, and the size of its buffers. Large ones come in eight steps
// for each doubling, so that a buffer takes little more memory than was reserved for it.
func sizeClass(size int) (pool, rounded int) {
	shift := max(bits.Len(uint(max(size, 1)-1)), smallestShift)
	if shift <= pageShift {
		return shift * 8, 1 << shift
	}
	step := 1 << (shift - 4)
	steps := (size + step - 1) / step // From 9 to 16.
	return shift*8 + steps - 9, steps * step
}

// NewBuffer returns size bytes of unspecified content from a pool, aligned to 64 bytes.
func NewBuffer(size int) *Buffer {
	if size > 1<<largestShift {
		return WrapBuffer(make([]byte, size), nil)
	}
	class, rounded := sizeClass(size)
	b, ok := pools[class].Get().(*Buffer)
	if !ok {
		b = &Buffer{data: make([]byte, rounded), pool: &pools[class]}
	}
	b.data = b.data[:size]
	b.holders.Store(1)
	return b
}

// WrapBuffer counts the holders of memory from elsewhere, and calls free after the last.
func WrapBuffer(data []byte, free func()) *Buffer {
	b := &Buffer{data: data, free: free}
	b.holders.Store(1)
	return b
}

// Bytes returns the memory.
func (b *Buffer) Bytes() []byte { return b.data }

// Retain adds a holder.
func (b *Buffer) Retain() {
	if b != nil && b.holders.Add(1) <= 1 {
		panic("backend: Retain of a freed buffer")
	}
}

// Release removes a holder.
func (b *Buffer) Release() {
	if b == nil {
		return
	}
	switch left := b.holders.Add(-1); {
	case left < 0:
		panic("backend: Release of a freed buffer")
	case left > 0:
	case b.pool != nil:
		memory.Discard(b.data)
		b.pool.Put(b)
	case b.free != nil:
		b.free()
	}
}
