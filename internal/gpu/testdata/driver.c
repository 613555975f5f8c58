// Stands in for both the CUDA driver and NVML. Compile with -DGPUS=n and -DINIT=code.
#include <stdio.h>

int cuInit(unsigned flags) { return INIT; }
int cuGetErrorString(int code, const char **text) { *text = code == 101 ? "invalid device ordinal" : "driver mismatch"; return 0; }
int cuDeviceGetCount(int *count) { *count = GPUS; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return ordinal < GPUS ? 0 : 101; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { *value = attribute == 75 ? 8 : 6 * device; return 0; }

// The second GPU has no power sensors, and the third may not be used.
enum { NOT_SUPPORTED = 3, NO_PERMISSION = 4 };
static int devices[] = {0, 1};
static unsigned long long millijoules = 7000000;

int nvmlInit_v2(void) { return INIT; }
const char *nvmlErrorString(int code) { return "driver mismatch"; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = GPUS; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, int **device) {
	if (index > 1) return NO_PERMISSION;
	*device = &devices[index];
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
