// Package gpu asks NVIDIA's driver about the machine's GPUs. The driver's libraries are opened at
// run time, so the server builds and runs without them.
package gpu

/*
#cgo linux LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

// dlerror belongs to a thread, which a goroutine may leave between two calls.
static void *open_library(const char *name, char *problem, size_t size) {
	void *library = dlopen(name, RTLD_NOW);
	if (!library) snprintf(problem, size, "%s", dlerror());
	return library;
}
*/
import "C"

import (
	"errors"
	"fmt"
	"unsafe"
)

// functions holds the addresses of a library's functions by name.
type functions map[string]unsafe.Pointer

// Preload loads a library, by name or path, for the rest of the process. The system's loader then
// gives it to whoever asks for its name, also when it lies in a folder that is not searched.
func Preload(library string) error {
	_, err := open(library)
	return err
}

// open loads a library for the rest of the process and looks up the named functions.
func open(library string, names ...string) (functions, error) {
	path := C.CString(library)
	defer C.free(unsafe.Pointer(path))
	var problem [512]C.char
	handle := C.open_library(path, &problem[0], C.size_t(len(problem)))
	if handle == nil {
		return nil, errors.New(C.GoString(&problem[0]))
	}
	found := functions{}
	for _, name := range names {
		symbol := C.CString(name)
		found[name] = C.dlsym(handle, symbol)
		C.free(unsafe.Pointer(symbol))
		if found[name] == nil {
			return nil, fmt.Errorf("%s has no function %s", library, name)
		}
	}
	return found, nil
}
