package main

import (
	"os"
	"runtime"
)

// heapFloor is about how much garbage may gather, at least, between two collections.
const heapFloor = 16 << 20

// spareTheCollector makes collections rarer while the heap is small, until stop is called. A higher
// GOGC would also multiply a large heap. The ballast is never touched, so it takes no memory itself.
func spareTheCollector() (stop func()) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return func() {}
	}
	ballast := make([]byte, heapFloor)
	return func() { runtime.KeepAlive(ballast) }
}
