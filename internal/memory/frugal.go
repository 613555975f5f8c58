package memory

import (
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// discardFrom is the size from which a buffer's pages are worth a system call.
const discardFrom = 512 << 10

// frugal is one setting for the process, as its allocators are.
var frugal atomic.Bool

// BeFrugal has the process keep no large freed blocks for reuse. That makes large tensors slower,
// and is for a machine that cannot afford more than what is in use.
func BeFrugal() { frugal.Store(true) }

// Frugal reports whether BeFrugal was called.
func Frugal() bool { return frugal.Load() }

// Discard gives up the content of a buffer that goes to a pool. In a frugal process the pages of a
// large one go back to the system at once, and not only after two collections. It stays usable.
func Discard(buffer []byte) {
	if len(buffer) < discardFrom || !frugal.Load() {
		return
	}
	page := os.Getpagesize()
	buffer = buffer[int(-uintptr(unsafe.Pointer(&buffer[0]))%uintptr(page)):]
	_ = unix.Madvise(buffer[:len(buffer)/page*page], unix.MADV_DONTNEED) // If it fails, the pages only stay longer.
}
