// Stands in for both the CUDA driver and NVML, here and in the black-box tests. It reads:
//   STANDIN_GPUS          how many GPUs the machine has (default 1)
//   STANDIN_INIT          the error of cuInit and nvmlInit (default none)
//   STANDIN_CUDA          the driver's version of CUDA (default 13000)
//   STANDIN_CAPABILITY    the major compute capability (default 8)
//   CUDA_VISIBLE_DEVICES  numbers, as the real driver does and NVML does not
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NOT_SUPPORTED = 3, NO_PERMISSION = 4, NO_DEVICE = 100, INVALID_DEVICE = 101, ILLEGAL_ADDRESS = 700, LAUNCH_FAILED = 719 };

static int setting(const char *name, int fallback) { return getenv(name) ? atoi(getenv(name)) : fallback; }

// card returns the machine's GPU that has this number in CUDA, or -1.
static int card(int ordinal) {
	int cards = setting("STANDIN_GPUS", 1);
	char *list = getenv("CUDA_VISIBLE_DEVICES"), *end;
	if (!list) return ordinal < cards ? ordinal : -1;
	for (;; list = end + (*end == ',')) {
		int number = strtol(list, &end, 10);
		if (end == list || number < 0 || number >= cards) return -1;
		if (!ordinal--) return number;
	}
}

// The error that the context is left with. A stand-in provider sets it.
#ifndef CONTEXT_ERROR
#define CONTEXT_ERROR 0
#endif
_Atomic int standin_context_error = CONTEXT_ERROR;

int cuInit(unsigned flags) { return setting("STANDIN_INIT", card(0) < 0 ? NO_DEVICE : 0); }
int cuDriverGetVersion(int *version) { *version = setting("STANDIN_CUDA", 13000); return 0; }
int cuGetErrorString(int code, const char **text) {
	*text = code == ILLEGAL_ADDRESS ? "an illegal memory access was encountered" : code == LAUNCH_FAILED ? "unspecified launch failure" : "driver mismatch";
	return 0;
}
int cuDeviceGetCount(int *count) { for (*count = 0; card(*count) >= 0;) ++*count; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = card(ordinal); return *device < 0 ? INVALID_DEVICE : 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { *value = attribute == 75 ? setting("STANDIN_CAPABILITY", 8) : device; return 0; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "Stand-in %c", 'A' + device); return 0; }
int cuDeviceGetPCIBusId(char *address, int size, int device) { snprintf(address, size, "0000:%02d:00.0", device); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = 80ULL << 30; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { *context = &standin_context_error; return 0; }
int cuDevicePrimaryCtxRelease_v2(int device) { return 0; }
int cuCtxPushCurrent_v2(void *context) { return 0; }
int cuCtxPopCurrent_v2(void **context) { return 0; }
int cuCtxSynchronize(void) { return standin_context_error; }

// ONNX Runtime's real provider is linked to these, and so loads. It gets no further.
int cuCtxGetCurrent() { return NOT_SUPPORTED; }
int cuCtxSetCurrent() { return NOT_SUPPORTED; }
int cuGetErrorName() { return NOT_SUPPORTED; }
int cuMemGetInfo_v2() { return NOT_SUPPORTED; }
int cuTensorMapEncodeTiled() { return NOT_SUPPORTED; }

// The only kernel that is ever launched is the GPU check's, which traps.
int cuModuleLoadData(void **module, const char *text) { return !strstr(text, "trap;"); }
int cuModuleGetFunction(void **function, void *module, const char *name) { return 0; }
int cuLaunchKernel() { standin_context_error = LAUNCH_FAILED; return 0; }

// The second GPU has no power sensors, and NVML may not read the third.
static int cards[] = {0, 1};
static unsigned long long millijoules = 7000000;

int nvmlInit_v2(void) { return setting("STANDIN_INIT", 0); }
const char *nvmlErrorString(int code) { return "driver mismatch"; }
int nvmlDeviceGetHandleByPciBusId_v2(const char *address, int **device) {
	int index = atoi(address + strlen("0000:"));
	if (index > 1) return NO_PERMISSION;
	*device = &cards[index];
	return 0;
}
int nvmlDeviceGetUUID(int *device, char *uuid, unsigned size) { snprintf(uuid, size, "GPU-%d", *device); return 0; }
int nvmlDeviceGetUtilizationRates(int *device, unsigned *rates) { rates[0] = 25 + 50 * *device; rates[1] = 99; return 0; }
int nvmlDeviceGetMemoryInfo(int *device, unsigned long long *bytes) {
	bytes[0] = 80ULL << 30; bytes[1] = 70ULL << 30; bytes[2] = 10ULL << 30;
	return 0;
}
int nvmlDeviceGetPowerUsage(int *device, unsigned *milliwatts) { *milliwatts = 71500; return *device ? NOT_SUPPORTED : 0; }
int nvmlDeviceGetPowerManagementLimit(int *device, unsigned *milliwatts) { *milliwatts = 700000; return *device ? NOT_SUPPORTED : 0; }
int nvmlDeviceGetTotalEnergyConsumption(int *device, unsigned long long *total) {
	if (*device) return NOT_SUPPORTED;
	*total = millijoules += 2500;
	return 0;
}
