package ort

// The binding starts only a runtime as new as its own header, and has no way to receive the
// runtime's log. So this file starts the runtime, and hands the binding what it would have made
// itself. That is safe because ONNX Runtime only ever appends to its table of functions.

/*
#cgo linux LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct OrtEnv OrtEnv;
typedef struct OrtMemoryInfo OrtMemoryInfo;
typedef struct OrtStatus OrtStatus;
typedef struct {
	void *const *(*GetApi)(uint32_t version);
	const char *(*GetVersionString)(void);
} OrtApiBase;

extern int SetAPIFromBase(OrtApiBase *api_base);
extern OrtStatus *CreateOrtMemoryInfo(OrtMemoryInfo **mem_info);
void neriteLog(void *, int, char *, char *, char *, char *);

// These are places in the table. TestFunctionsHaveTheirPlaces compares them with the header.
enum {
	API_CreateEnvWithCustomLogger = 4,
	API_SetSessionLogId = 20,
	API_GetKeyValue = 297,
	API_EpDevice_EpMetadata = 314,
};

enum { OLDEST = 23, FATAL = 4 };

static OrtApiBase *base;
static void *const *table;

// nerite_api returns a function of the runtime that the binding does not wrap.
void *nerite_api(int place) { return table[place]; }

static void *const *same_table(uint32_t version) { return table; }

// open_runtime returns the library's real path, or NULL with the problem.
static const char *open_runtime(const char *name, char *problem, size_t size) {
	void *library = dlopen(name, RTLD_LAZY), *entry = library ? dlsym(library, "OrtGetApiBase") : NULL;
	Dl_info found;
	if (!entry) {
		snprintf(problem, size, "%s", dlerror());
		return NULL;
	}
	base = ((OrtApiBase *(*)(void))entry)();
	return dladdr(entry, &found) ? found.dli_fname : name;
}

static const char *runtime_version(void) { return base->GetVersionString(); }

static int share_table(void) {
	table = base->GetApi(OLDEST);
	return SetAPIFromBase(&(OrtApiBase){same_table, base->GetVersionString});
}

static OrtStatus *create_environment(OrtEnv **env) {
	return ((OrtStatus *(*)(void *, void *, int, const char *, OrtEnv **))table[API_CreateEnvWithCustomLogger])(neriteLog, NULL, FATAL, "", env);
}

static OrtStatus *set_log_id(void *options, const char *id) {
	return ((OrtStatus *(*)(void *, const char *))table[API_SetSessionLogId])(options, id);
}

static const char *openvino_name(void *device) {
	void *metadata = ((void *(*)(void *))table[API_EpDevice_EpMetadata])(device);
	return ((const char *(*)(void *, const char *))table[API_GetKeyValue])(metadata, "ov_device");
}
*/
import "C"

import (
	"errors"
	"fmt"
	"reflect"
	"unsafe"

	binding "github.com/yalue/onnxruntime_go"
)

//go:linkname bindingEnvironment github.com/yalue/onnxruntime_go.ortEnv
var bindingEnvironment *C.OrtEnv

//go:linkname bindingMemory github.com/yalue/onnxruntime_go.ortMemoryInfo
var bindingMemory *C.OrtMemoryInfo

// start loads the library with this name or path.
func start(library string) (Runtime, error) {
	name := C.CString(library)
	defer C.free(unsafe.Pointer(name))
	var problem [1024]C.char
	path := C.open_runtime(name, &problem[0], C.size_t(len(problem)))
	if path == nil {
		return Runtime{}, errors.New(C.GoString(&problem[0]))
	}
	r := Runtime{Path: C.GoString(path), Version: C.GoString(C.runtime_version())}
	// The version is read first, for a runtime prints a complaint if it is asked for too new a table.
	if !r.AtLeast(C.OLDEST) || C.share_table() != 0 {
		return Runtime{}, fmt.Errorf("it is version %s, and the oldest that works is 1.%d", r.Version, C.OLDEST)
	}
	var environment *C.OrtEnv
	var memory *C.OrtMemoryInfo
	if err := errors.Join(statusError(C.create_environment(&environment)), statusError(C.CreateOrtMemoryInfo(&memory))); err != nil {
		return Runtime{}, err
	}
	bindingEnvironment, bindingMemory = environment, memory
	return r, binding.DisableTelemetry()
}

// setLogID gives the messages of a session the id by which neriteLog knows them.
func setLogID(options *binding.SessionOptions, id string) error {
	text := C.CString(id)
	defer C.free(unsafe.Pointer(text))
	return statusError(C.set_log_id(reflect.ValueOf(options).Elem().FieldByName("o").UnsafePointer(), text))
}

// openVINOName returns OpenVINO's own name for a device, such as "CPU", or "" for another provider's.
func openVINOName(device binding.EpDevice) string {
	if device.EpName() != "OpenVINOExecutionProvider" {
		return ""
	}
	return C.GoString(C.openvino_name(reflect.ValueOf(device).FieldByName("p").UnsafePointer()))
}
