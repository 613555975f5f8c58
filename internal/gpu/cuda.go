package gpu

/*
#include <stddef.h>

static int cuda_init(void *f) { return ((int (*)(unsigned))f)(0); }
static int cuda_number(void *f, int *number) { return ((int (*)(int *))f)(number); }
static int cuda_device(void *f, int *device, int ordinal) { return ((int (*)(int *, int))f)(device, ordinal); }
static int cuda_attribute(void *f, int *value, int attribute, int device) {
	return ((int (*)(int *, int, int))f)(value, attribute, device);
}
static int cuda_text(void *f, char *text, int size, int device) { return ((int (*)(char *, int, int))f)(text, size, device); }
static int cuda_size(void *f, size_t *size, int device) { return ((int (*)(size_t *, int))f)(size, device); }
static const char *cuda_error(void *f, int code) {
	const char *text = 0;
	((int (*)(int, const char **))f)(code, &text);
	return text ? text : "unknown error";
}

// A context is current on one thread, so this has to be one call.
static int cuda_synchronize(void *retain, void *push, void *synchronize, void *pop, void *release, int device) {
	void *context;
	int code = ((int (*)(void **, int))retain)(&context, device);
	if (code) return code;
	if (!(code = ((int (*)(void *))push)(context))) {
		code = ((int (*)(void))synchronize)();
		((int (*)(void **))pop)(&context);
	}
	((int (*)(int))release)(device);
	return code;
}
*/
import "C"

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const (
	cudaLibrary = "libcuda.so.1"

	// Values of CUdevice_attribute.
	capabilityMajor = 75
	capabilityMinor = 76

	// Values of CUresult.
	stubLibrary = 34
	noDevice    = 100
)

// fatalCodes are the values of CUresult after which a context fails all further work: faults of a
// kernel, uncorrectable errors of the hardware, and the end of an MPS client.
var fatalCodes = []C.int{214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911}

// A Device is a GPU that CUDA shows to this process.
type Device struct {
	Name string
	// Capability is the compute capability, such as "9.0".
	Capability string
	Bytes      int64
	address    string // On the PCI bus.
}

// Devices returns the GPUs in the order of the numbers that CUDA gives them, which follows
// CUDA_VISIBLE_DEVICES. If there is none, the error says why, and what to do.
func Devices() ([]Device, error) { return devices(cudaLibrary, hasCard) }

// Count returns how many Devices there are.
func Count() (int, error) {
	found, err := Devices()
	return len(found), err
}

// Describe names the first count GPUs for a message, as in "GPU 0 (Tesla T4)".
func Describe(count int) string {
	found, _ := Devices() // A backend may count GPUs that this driver does not know.
	names := make([]string, count)
	for i := range names {
		if names[i] = fmt.Sprint("GPU ", i); i < len(found) {
			names[i] += " (" + found[i].Name + ")"
		}
	}
	return strings.Join(names, ", ")
}

// DriverVersion returns the newest version of CUDA that the driver supports, or zeros.
func DriverVersion() (major, minor int) {
	var version C.int
	if d, err := openDriver(cudaLibrary); err == nil {
		C.cuda_number(d["cuDriverGetVersion"], &version)
	}
	return int(version) / 1000, int(version) % 1000 / 10
}

type driver functions

func openDriver(library string) (driver, error) {
	found, err := open(library, "cuInit", "cuGetErrorString", "cuDriverGetVersion", "cuDeviceGetCount", "cuDeviceGet",
		"cuDeviceGetAttribute", "cuDeviceGetName", "cuDeviceGetPCIBusId", "cuDeviceTotalMem_v2", "cuDevicePrimaryCtxRetain",
		"cuDevicePrimaryCtxRelease_v2", "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "cuCtxSynchronize")
	return driver(found), err
}

func (d driver) explain(code C.int) error {
	return fmt.Errorf("the NVIDIA driver reports: %s (CUDA error %d)", C.GoString(C.cuda_error(d["cuGetErrorString"], code)), code)
}

func devices(library string, hasCard func() bool) ([]Device, error) {
	d, err := openDriver(library)
	if err != nil {
		return nil, noDriver(err, hasCard())
	}
	var count C.int
	code := C.cuda_init(d["cuInit"])
	if code == 0 {
		code = C.cuda_number(d["cuDeviceGetCount"], &count)
	}
	found := make([]Device, count)
	for i := 0; i < len(found) && code == 0; i++ {
		found[i], code = d.describe(i)
	}
	switch {
	case code == stubLibrary:
		return nil, noDriver(d.explain(code), hasCard())
	case code == noDevice || code == 0 && count == 0:
		return nil, noneFound(hasCard())
	case code != 0:
		return nil, driverFails(d.explain(code))
	}
	return found, nil
}

func (d driver) describe(number int) (Device, C.int) {
	var device, major, minor C.int
	var bytes C.size_t
	var name, address [256]C.char
	code := cmp.Or(
		C.cuda_device(d["cuDeviceGet"], &device, C.int(number)),
		C.cuda_attribute(d["cuDeviceGetAttribute"], &major, capabilityMajor, device),
		C.cuda_attribute(d["cuDeviceGetAttribute"], &minor, capabilityMinor, device),
		C.cuda_text(d["cuDeviceGetName"], &name[0], C.int(len(name)), device),
		C.cuda_size(d["cuDeviceTotalMem_v2"], &bytes, device),
	)
	// Only the metrics need the address, so a GPU that has none is still of use.
	C.cuda_text(d["cuDeviceGetPCIBusId"], &address[0], C.int(len(address)), device)
	return Device{
		Name: strings.ToValidUTF8(C.GoString(&name[0]), "?"), Capability: fmt.Sprintf("%d.%d", major, minor),
		Bytes: int64(bytes), address: C.GoString(&address[0]),
	}, code
}

// fault returns the error that has ruined the context on a GPU, or nil if the context can go on.
func fault(library string, number int) error {
	d, err := openDriver(library)
	if err != nil {
		return nil //nolint:nilerr // Without a driver there is no context to ruin.
	}
	var device C.int
	code := C.cuda_device(d["cuDeviceGet"], &device, C.int(number))
	if code == 0 {
		code = C.cuda_synchronize(d["cuDevicePrimaryCtxRetain"], d["cuCtxPushCurrent_v2"], d["cuCtxSynchronize"],
			d["cuCtxPopCurrent_v2"], d["cuDevicePrimaryCtxRelease_v2"], device)
	}
	if !slices.Contains(fatalCodes, code) {
		return nil
	}
	return d.explain(code)
}
