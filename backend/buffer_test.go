package backend

import (
	"math/rand/v2"
	"testing"
	"unsafe"
)

func TestLargeBufferIsAlignedAndWastesAtMostAnEighth(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	sizes := []int{32<<10 + 1, 64 << 10, 8 << 20, 8<<20 + 1, 1 << largestShift}
	for range 200 {
		sizes = append(sizes, 32<<10+random.IntN(1<<20))
	}
	for _, size := range sizes {
		buffer := NewBuffer(size)
		data := buffer.Bytes()
		if len(data) != size || cap(data) > size+size/8 || uintptr(unsafe.Pointer(&data[0]))%64 != 0 {
			t.Errorf("a buffer of %d bytes has %d, takes %d and lies at %p", size, len(data), cap(data), &data[0])
		}
		buffer.Release()
	}
}
