package gpu

/*
static int cuda_init(void *f) { return ((int (*)(unsigned))f)(0); }
static int cuda_count(void *f, int *count) { return ((int (*)(int *))f)(count); }
static int cuda_device(void *f, int *device, int ordinal) { return ((int (*)(int *, int))f)(device, ordinal); }
static int cuda_attribute(void *f, int *value, int attribute, int device) {
	return ((int (*)(int *, int, int))f)(value, attribute, device);
}
static const char *cuda_error(void *f, int code) {
	const char *text = 0;
	((int (*)(int, const char **))f)(code, &text);
	return text ? text : "unknown error";
}
*/
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"os"
)

const (
	cudaLibrary = "libcuda.so.1"

	// Values of CUdevice_attribute.
	capabilityMajor = 75
	capabilityMinor = 76
)

// Count returns how many GPUs CUDA can use. If there is none, the error says why.
func Count() (int, error) { return count(cudaLibrary) }

// Capability returns a GPU's compute capability, such as "9.0".
func Capability(device int) (string, error) { return capability(cudaLibrary, device) }

type driver functions

func openDriver(library string) (driver, error) {
	found, err := open(library, "cuInit", "cuGetErrorString", "cuDeviceGetCount", "cuDeviceGet", "cuDeviceGetAttribute")
	if err != nil {
		return nil, fmt.Errorf("no NVIDIA driver is installed: %w", err)
	}
	d := driver(found)
	return d, d.check(C.cuda_init(d["cuInit"]))
}

func (d driver) check(code C.int) error {
	if code == 0 {
		return nil
	}
	return fmt.Errorf("the NVIDIA driver reports: %s (CUDA error %d)", C.GoString(C.cuda_error(d["cuGetErrorString"], code)), code)
}

func count(library string) (int, error) {
	var n C.int
	d, err := openDriver(library)
	if err == nil {
		err = d.check(C.cuda_count(d["cuDeviceGetCount"], &n))
	}
	if err == nil && n == 0 {
		err = errors.New("the NVIDIA driver finds no GPU")
	}
	if visible, set := os.LookupEnv("CUDA_VISIBLE_DEVICES"); set && err != nil && d != nil {
		err = fmt.Errorf("%w; CUDA_VISIBLE_DEVICES is %q", err, visible)
	}
	return int(n), err
}

func capability(library string, ordinal int) (string, error) {
	d, err := openDriver(library)
	if err != nil {
		return "", err
	}
	var device, major, minor C.int
	if err := d.check(cmp.Or(
		C.cuda_device(d["cuDeviceGet"], &device, C.int(ordinal)),
		C.cuda_attribute(d["cuDeviceGetAttribute"], &major, capabilityMajor, device),
		C.cuda_attribute(d["cuDeviceGetAttribute"], &minor, capabilityMinor, device),
	)); err != nil {
		return "", err
	}
	return fmt.Sprintf("%d.%d", major, minor), nil
}
