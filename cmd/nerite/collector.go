package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"

	"github.com/nerite-server/nerite/internal/memory"
)

const (
	// heapFloor is about how much garbage may gather, at least, between two collections.
	heapFloor = 16 << 20
	// heapBase is what the heap may take besides requests: the ballast, connections and models' records.
	heapBase = heapFloor + 16<<20
	// frugalBudget is the --max-request-memory up to which freed memory is not kept for speed.
	frugalBudget = 128 << 20
	// A server that allocates less than quietBytes in a quietTime has calmed down.
	quietTime, quietBytes = 2 * time.Second, 4 << 20
)

// tendHeap steers Go's collector until stop is called, unless the environment does.
//
// A ballast makes collections rarer while the heap is small; a higher GOGC would also multiply a large
// heap. It is never touched, so it takes no memory itself. A soft limit makes them more frequent as
// requests fill their budget, since garbage would otherwise double it. And after a burst, pooled
// buffers go back to the system, which an idle runtime would leave for minutes.
func tendHeap(requestMemory int64) (stop func()) {
	if requestMemory <= frugalBudget {
		memory.BeFrugal()
	}
	boundMalloc(memory.Frugal())
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return func() {}
	}
	ballast, floor := make([]byte, heapFloor), heapBase+requestMemory/4
	done := make(chan struct{})
	var tending sync.WaitGroup
	tending.Go(func() { followLiveHeap(floor, done) })
	tending.Go(func() { releaseWhenQuiet(done) })
	return func() {
		close(done)
		tending.Wait()
		runtime.KeepAlive(ballast)
	}
}

// followLiveHeap raises the soft limit above the floor while more than that is alive, for the
// collector would otherwise never rest.
func followLiveHeap(floor int64, done <-chan struct{}) {
	collected := make(chan struct{}, 1)
	for {
		needed := readHeap().needed
		garbage := max(needed/8, heapFloor)
		if memory.Frugal() {
			garbage = needed / 16
		}
		debug.SetMemoryLimit(max(floor, needed+garbage))
		runtime.AddCleanup(new([64]byte), func(c chan struct{}) { c <- struct{}{} }, collected)
		select {
		case <-collected:
		case <-done:
			return
		}
	}
}

func releaseWhenQuiet(done <-chan struct{}) {
	ticks := time.NewTicker(quietTime)
	defer ticks.Stop()
	before := readHeap()
	for settled, wasBusy := before.resident, false; ; {
		select {
		case <-done:
			return
		case <-ticks.C:
		}
		now := readHeap()
		busy := now.allocated-before.allocated >= quietBytes
		if !busy && (wasBusy || now.resident > settled+heapFloor) {
			runtime.GC() // A pool lets go of a buffer at the second collection.
			debug.FreeOSMemory()
			trimMalloc()
			now = readHeap()
			settled = now.resident
		}
		before, wasBusy = now, busy
	}
}

// A heap is the state of Go's memory, in bytes.
type heap struct {
	// allocated counts from the start of the process.
	allocated int64
	// needed is what the last collection found alive, with the stacks.
	needed, resident int64
}

func readHeap() heap {
	samples := []metrics.Sample{
		{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"},
		{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"},
	}
	metrics.Read(samples)
	value := func(i int) int64 { return int64(samples[i].Value.Uint64()) }
	return heap{allocated: value(0), needed: value(1) + value(2), resident: value(3) - value(4)}
}
