// A library of custom operators that has none. When a model loads it, it launches a kernel that
// traps, and so ruins the process's context on GPU 0 as a faulty kernel would.
#include <dlfcn.h>
#include <stddef.h>

#define CALL(name, types, ...) ((int (*)types)dlsym(driver, name))(__VA_ARGS__)

void *RegisterCustomOps(void *options, const void *api) {
	static const char code[] = ".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry fail() { trap; }\n";
	void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context, *module, *kernel;
	int device;
	if (CALL("cuDeviceGet", (int *, int), &device, 0) || CALL("cuDevicePrimaryCtxRetain", (void **, int), &context, device) ||
			CALL("cuCtxPushCurrent_v2", (void *), context))
		return NULL;
	if (!CALL("cuModuleLoadData", (void **, const void *), &module, code) &&
			!CALL("cuModuleGetFunction", (void **, void *, const char *), &kernel, module, "fail"))
		CALL("cuLaunchKernel", (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **),
			kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
	CALL("cuCtxSynchronize", (void));
	CALL("cuCtxPopCurrent_v2", (void **), &context);
	return NULL;
}
