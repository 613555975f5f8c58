// Stands in for ONNX Runtime's GPU build. It is the real CPU build with the functions of the CUDA and
// TensorRT providers added, which load their libraries as the real ones do and then compute on the CPU.
//   REAL_RUNTIME     (a macro) the path of the CPU build
//   STANDIN_JOURNAL  a file that gets a line for each session on a GPU: its model and its providers
//   STANDIN_PROBE    an error with which every session that is made from bytes fails
// A run with an input named "poison" ruins the context, and a Normalizer node has no CUDA kernel.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <libgen.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <onnxruntime_c_api.h>

enum { TEXT = 2000, ILLEGAL_ADDRESS = 700 };

static const OrtApi *real;
static OrtApi api;
static OrtLoggingFunction logger;

static OrtStatus *fail(const char *message) { return real->CreateStatus(ORT_FAIL, message); }

static _Atomic int *context_error(void) { return dlsym(dlopen("libcuda.so.1", RTLD_NOW), "standin_context_error"); }

static OrtStatus *create_env(OrtLoggingFunction function, void *parameter, OrtLoggingLevel level, const char *id, OrtEnv **env) {
	logger = function;
	return real->CreateEnvWithCustomLogger(function, parameter, level, id, env);
}

// The options of a provider are a text: its name, and then " key=value" for each.
static OrtStatus *create_cuda(char **text) { return *text = strcpy(malloc(TEXT), "cuda"), NULL; }
static OrtStatus *create_tensorrt(char **text) { return *text = strcpy(malloc(TEXT), "tensorrt"), NULL; }

static OrtStatus *update(char *text, const char **keys, const char **values, size_t count) {
	char path[TEXT], message[2 * TEXT];
	Dl_info self;
	dladdr(update, &self);
	snprintf(path, TEXT, "%s/libonnxruntime_providers_%s.so", dirname(strdupa(self.dli_fname)), text);
	if (!dlopen(path, RTLD_NOW)) {
		snprintf(message, sizeof message, "provider_bridge_ort.cc:1 Failed to load library %s with error: %s", path, dlerror());
		return fail(message);
	}
	for (size_t i = 0; i < count; i++) sprintf(text + strlen(text), " %s=%s", keys[i], values[i]);
	return NULL;
}

// What the stand-in knows of a session's options is kept among their entries.
static char *entry(const OrtSessionOptions *options, const char *key, char *value) {
	size_t size = TEXT;
	*value = 0;
	real->ReleaseStatus(real->GetSessionConfigEntry(options, key, value, &size));
	return value;
}

static OrtStatus *append(OrtSessionOptions *options, const char *text) {
	char first[TEXT];
	return real->AddSessionConfigEntry(options, *entry(options, "standin.first", first) ? "standin.second" : "standin.first", text);
}

static OrtStatus *add_entry(OrtSessionOptions *options, const char *key, const char *value) {
	return real->AddSessionConfigEntry(options, strcmp(key, "session.disable_cpu_ep_fallback") ? key : "standin.strict", value);
}

static OrtStatus *set_log_id(OrtSessionOptions *options, const char *id) {
	return real->AddSessionConfigEntry(options, "standin.log", id) ?: real->SetSessionLogId(options, id);
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; // Guards the list.
static struct session {
	OrtSession *handle;
	int on_gpu, convolves;
	size_t limit;
	_Atomic size_t used;
	struct session *older;
} *newest;

static OrtStatus *record(const char *name, const char *model, size_t size, const OrtSessionOptions *options, OrtSession *handle) {
	char first[TEXT], second[TEXT], text[TEXT], *limit;
	struct session *s = calloc(1, sizeof *s);
	s->handle = handle, s->on_gpu = *entry(options, "standin.first", first), s->convolves = !!memmem(model, size, "\x22\4Conv", 6);
	entry(options, "standin.second", second);
	limit = strstr(first, "gpu_mem_limit=") ?: strstr(second, "gpu_mem_limit=");
	s->limit = limit ? strtoull(strchr(limit, '=') + 1, NULL, 10) : SIZE_MAX;
	pthread_mutex_lock(&mutex);
	s->older = newest, newest = s;
	pthread_mutex_unlock(&mutex);

	int falls_back = !s->on_gpu || memmem(model, size, "Normalizer", 10);
	if (falls_back && *entry(options, "standin.strict", text) == '1') return fail("fallback to CPU EP has been explicitly disabled");
	if (!s->on_gpu) return NULL;
	if (*context_error()) return fail("CUDA failure 700: an illegal memory access was encountered");
	if (falls_back)
		logger(NULL, ORT_LOGGING_LEVEL_WARNING, "onnxruntime", entry(options, "standin.log", text), "session_state.cc:1",
			"Some nodes were not assigned to the preferred execution providers");
	FILE *journal = fopen(getenv("STANDIN_JOURNAL") ?: "/dev/null", "a");
	fprintf(journal, "%s|%s|%s\n", name, first, second);
	fclose(journal);
	return NULL;
}

static OrtStatus *from_bytes(const OrtEnv *env, const void *model, size_t size, const OrtSessionOptions *options, OrtSession **handle) {
	char first[TEXT];
	if (*entry(options, "standin.first", first) && getenv("STANDIN_PROBE")) return fail(getenv("STANDIN_PROBE"));
	return real->CreateSessionFromArray(env, model, size, options, handle) ?: record("bytes", model, size, options, *handle);
}

static OrtStatus *from_file(const OrtEnv *env, const char *path, const OrtSessionOptions *options, OrtSession **handle) {
	OrtStatus *status = real->CreateSession(env, path, options, handle);
	if (status) return status;
	FILE *file = fopen(path, "rb");
	fseek(file, 0, SEEK_END);
	size_t size = ftell(file);
	char *model = malloc(size);
	rewind(file);
	status = record(path, model, fread(model, 1, size, file), options, *handle);
	free(model);
	fclose(file);
	return status;
}

static OrtStatus *run(OrtSession *handle, const OrtRunOptions *options, const char *const *names, const OrtValue *const *inputs,
		size_t count, const char *const *wanted, size_t wanted_count, OrtValue **outputs) {
	pthread_mutex_lock(&mutex);
	struct session *s = newest;
	while (s->handle != handle) s = s->older;
	pthread_mutex_unlock(&mutex);
	if (!s->on_gpu) return real->Run(handle, options, names, inputs, count, wanted, wanted_count, outputs);

	if (!strcmp(names[0], "poison")) *context_error() = ILLEGAL_ADDRESS;
	if (*context_error()) return fail("CUDA failure 700: an illegal memory access was encountered");
	void *cudnn = s->convolves ? dlopen("libcudnn.so.9", RTLD_NOW) : NULL;
	if (s->convolves && !(cudnn && dlsym(cudnn, "cudnnCreate"))) return fail("cuDNN is unavailable for CUDA Execution Provider");
	// The first input and an output like it are what a run takes from its session's arena.
	size_t bytes = 0;
	real->ReleaseStatus(real->GetTensorSizeInBytes(inputs[0], &bytes));
	OrtStatus *status = (s->used += 2 * bytes) > s->limit ? fail("Available memory is smaller than requested bytes") : NULL;
	if (s->limit != SIZE_MAX) usleep(100000); // Runs overlap even on one core.
	status = status ?: real->Run(handle, options, names, inputs, count, wanted, wanted_count, outputs);
	s->used -= 2 * bytes;
	return status;
}

static const OrtApi *get_api(uint32_t version) { return &api; }

const OrtApiBase *OrtGetApiBase(void) {
	static OrtApiBase base;
	base = *((const OrtApiBase *(*)(void))dlsym(dlopen(REAL_RUNTIME, RTLD_NOW), "OrtGetApiBase"))();
	api = *(real = base.GetApi(ORT_API_VERSION));
	base.GetApi = get_api;
	api.CreateEnvWithCustomLogger = create_env;
	api.CreateCUDAProviderOptions = (void *)create_cuda;
	api.CreateTensorRTProviderOptions = (void *)create_tensorrt;
	api.UpdateCUDAProviderOptions = (void *)update;
	api.UpdateTensorRTProviderOptions = (void *)update;
	api.ReleaseCUDAProviderOptions = (void *)free;
	api.ReleaseTensorRTProviderOptions = (void *)free;
	api.SessionOptionsAppendExecutionProvider_CUDA_V2 = (void *)append;
	api.SessionOptionsAppendExecutionProvider_TensorRT_V2 = (void *)append;
	api.AddSessionConfigEntry = add_entry;
	api.SetSessionLogId = set_log_id;
	api.CreateSession = from_file;
	api.CreateSessionFromArray = from_bytes;
	api.Run = run;
	return &base;
}
