// Stands in for ONNX Runtime's GPU build, on the simulated driver. It is the real CPU build, at
// REAL_LIBRARY, but that it logs the providers that a session asks for, reads tensors from
// simulated cards, and leaves a file where TensorRT would leave an engine.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <unistd.h>

typedef struct { char text[4096], engine[1024]; } Options;

static const OrtApi *real;
static OrtApi api;
static OrtApiBase base;
static OrtMemoryInfo *host;

static void note(const char *what, const char *text) {
    FILE *log = fopen(getenv("PROVIDER_LOG"), "a");
    fprintf(log, "%s%s\n", what, text);
    fclose(log);
}

static OrtStatus *create(Options **options) { *options = calloc(1, sizeof(Options)); return NULL; }

static OrtStatus *update(Options *options, const char *const *keys, const char *const *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!*values[i]) return real->CreateStatus(ORT_INVALID_ARGUMENT, "key/value cannot be empty");
        sprintf(options->text + strlen(options->text), " %s=%s", keys[i], values[i]);
        if (!strcmp(keys[i], "trt_engine_cache_path")) sprintf(options->engine, "%s/graph.engine", values[i]);
    }
    return NULL;
}

static OrtStatus *append_cuda(OrtSessionOptions *session, const Options *options) { note("cuda", options->text); return NULL; }

static OrtStatus *append_tensorrt(OrtSessionOptions *session, const Options *options) {
    note(access(options->engine, R_OK) ? "compiled" : "reused", options->text);
    if (*options->engine) fclose(fopen(options->engine, "w"));
    return NULL;
}

static OrtStatus *wrap(const OrtMemoryInfo *memory, void *data, size_t size, const int64_t *shape, size_t rank,
                       ONNXTensorElementDataType type, OrtValue **value) {
    OrtMemoryInfoDeviceType place;
    real->MemoryInfoGetDeviceType(memory, &place);
    if (place == OrtMemoryInfoDeviceType_GPU) {
        void *(*view)(void *, size_t) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "simulatedView");
        if (!(data = view(data, size))) return real->CreateStatus(ORT_FAIL, "that is not on a card");
        note("resident", "");
    }
    return real->CreateTensorWithDataAsOrtValue(host, data, size, shape, rank, type, value);
}

static OrtStatus *bind_output(OrtIoBinding *binding, const char *name, const OrtMemoryInfo *memory) {
    OrtMemoryInfoDeviceType place;
    real->MemoryInfoGetDeviceType(memory, &place);
    if (place == OrtMemoryInfoDeviceType_GPU) note("kept name=", name);
    return real->BindOutputToDevice(binding, name, host);
}

static OrtStatus *bind_input(OrtIoBinding *binding, const char *name, const OrtValue *value) {
    note("bound name=", name);
    return real->BindInput(binding, name, value);
}

static const OrtApi *get_api(uint32_t version) { return &api; }

// With AWAIT_PINNING the library is slow to open: it waits for its process to pin memory.
static void await_pinning(void) {
    char want[32], line[256];
    sprintf(want, "%d pin ", getpid());
    for (int tries = 0, found = 0; tries < 2000; tries++, usleep(10000)) {
        FILE *log = fopen(getenv("SIMULATED_GPU_LOG"), "r");
        while (fgets(line, sizeof line, log)) found |= !strncmp(line, want, strlen(want));
        fclose(log);
        if (found) return note("overlapped", "");
    }
}

const OrtApiBase *OrtGetApiBase(void) {
    if (getenv("AWAIT_PINNING")) await_pinning();
    const OrtApiBase *(*real_base)(void) = dlsym(dlopen(REAL_LIBRARY, RTLD_NOW), "OrtGetApiBase");
    base = *real_base();
    api = *(real = base.GetApi(ORT_API_VERSION));
    if (real->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &host)) abort();
    base.GetApi = get_api;
    api.CreateCUDAProviderOptions = (void *)create, api.CreateTensorRTProviderOptions = (void *)create;
    api.UpdateCUDAProviderOptions = (void *)update, api.UpdateTensorRTProviderOptions = (void *)update;
    api.ReleaseCUDAProviderOptions = (void *)free, api.ReleaseTensorRTProviderOptions = (void *)free;
    api.SessionOptionsAppendExecutionProvider_CUDA_V2 = (void *)append_cuda;
    api.SessionOptionsAppendExecutionProvider_TensorRT_V2 = (void *)append_tensorrt;
    api.CreateTensorWithDataAsOrtValue = wrap;
    api.BindInput = bind_input, api.BindOutputToDevice = bind_output;
    return &base;
}

// The same file stands in for libnvinfer.so.10.
int getInferLibVersion(void) { return atoi(getenv("TENSORRT_VERSION")); }
