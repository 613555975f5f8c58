// Package shm keeps the regions of system shared memory that clients have registered.
//
// Regions are read and written through their files and never mapped, so a client that shrinks or
// removes one gets an error and cannot crash the server.
package shm

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/nerite-server/nerite/backend"
)

// Dir is where Linux keeps POSIX shared memory objects.
const Dir = "/dev/shm"

const maxRegions = 1 << 16

// Info describes a region.
type Info struct {
	Name, Key    string
	Offset, Size uint64
}

type region struct {
	Info
	file *os.File
	// holders counts the registration and each Window, and closes the file after the last.
	holders *backend.Buffer
}

// A Registry is safe for concurrent use. Its zero value is empty.
type Registry struct {
	mu      sync.Mutex // Guards the map.
	regions map[string]*region
}

func invalid(format string, args ...any) error {
	return backend.Errorf(backend.InvalidArgument, format, args...)
}

// Register opens a region.
func (r *Registry) Register(info Info) error {
	if info.Name == "" {
		return invalid("a shared memory region needs a name")
	}
	file, err := open(info)
	if err != nil {
		return err
	}
	holders := backend.WrapBuffer(nil, func() { file.Close() })
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.regions[info.Name] != nil:
		err = backend.Errorf(backend.AlreadyExists, "shared memory region '%s' already in manager; unregister it first", info.Name)
	case len(r.regions) >= maxRegions:
		err = backend.Errorf(backend.Unavailable, "%d shared memory regions are registered, which is the limit", maxRegions)
	}
	if err != nil {
		holders.Release()
		return err
	}
	if r.regions == nil {
		r.regions = map[string]*region{}
	}
	r.regions[info.Name] = &region{info, file, holders}
	return nil
}

func open(info Info) (*os.File, error) {
	name := strings.TrimLeft(info.Key, "/")
	if name == "" || name == "." || name == ".." || strings.Contains(name, "/") {
		return nil, invalid("cannot register shared memory region '%s' - invalid shm key '%s'. It is not valid unless it is one name, such as /input_data", info.Name, info.Key)
	}
	file, err := os.OpenFile(Dir+"/"+name, os.O_RDWR|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, invalid("Unable to open shared memory region: '%s': %w", info.Key, err)
	}
	stat, err := file.Stat()
	if err == nil && (!stat.Mode().IsRegular() || !within(info.Offset, info.Size, uint64(stat.Size()))) {
		err = invalid("failed to register shared memory region '%s': invalid args: %d bytes at offset %d do not fit in the %d of '%s'",
			info.Name, info.Size, info.Offset, stat.Size(), info.Key)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

func within(offset, size, limit uint64) bool { return offset <= limit && size <= limit-offset }

// Unregister forgets a region, or with an empty name all. Requests that use one finish first.
func (r *Registry) Unregister(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, region := range r.regions {
		if name == "" || region.Name == name {
			delete(r.regions, region.Name)
			region.holders.Release()
		}
	}
}

func notFound(name string) error {
	return backend.Errorf(backend.NotFound, "Unable to find system shared memory region: '%s'", name)
}

// Status describes a region, or with an empty name all.
func (r *Registry) Status(name string) (infos []Info, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, each := range slices.Sorted(maps.Keys(r.regions)) {
		if name == "" || each == name {
			infos = append(infos, r.regions[each].Info)
		}
	}
	if name != "" && len(infos) == 0 {
		return nil, notFound(name)
	}
	return infos, nil
}

// A Window is a part of a region. It stays usable until its Close.
type Window struct {
	region *region
	start  int64
	Size   int
}

// Open returns a part of a region.
func (r *Registry) Open(name string, offset, size uint64) (Window, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	region := r.regions[name]
	if region == nil {
		return Window{}, notFound(name)
	}
	if !within(offset, size, region.Size) {
		phrase := "Invalid offset + byte size"
		if offset >= region.Size {
			phrase = "Invalid offset"
		} else if offset+size < offset {
			phrase = "Integer overflow detected: byte_size + offset"
		}
		return Window{}, invalid("%s for shared memory region: '%s': %d bytes at offset %d do not fit in its %d",
			phrase, name, size, offset, region.Size)
	}
	region.holders.Retain()
	return Window{region, int64(region.Offset + offset), int(size)}, nil
}

// Read returns a copy of the window, so that the client cannot change a tensor after its validation.
func (w Window) Read() (*backend.Buffer, error) {
	buffer := backend.NewBuffer(w.Size)
	if _, err := w.region.file.ReadAt(buffer.Bytes(), w.start); err != nil {
		buffer.Release()
		return nil, invalid("cannot read %d bytes of shared memory region '%s', which may have shrunk: %w", w.Size, w.region.Name, err)
	}
	return buffer, nil
}

// Write puts data at the start of the window. The caller has checked that it fits.
func (w Window) Write(data []byte) error {
	if _, err := w.region.file.WriteAt(data[:min(len(data), w.Size)], w.start); err != nil {
		return fmt.Errorf("cannot write shared memory region '%s': %w", w.region.Name, err)
	}
	return nil
}

// Close gives the window up.
func (w Window) Close() { w.region.holders.Release() }
