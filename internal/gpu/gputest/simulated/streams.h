// The part of cuda.c that only NVIDIA's cuda-bindings reach: a stream of the thread's own,
// host functions, which tests use for kernels, and graphs.
#include <dlfcn.h>

typedef struct { size_t count; Copy steps[]; } Graph;

static __thread size_t captured_from;

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags, CUdriverProcAddressQueryResult *status) {
    char second[256];
    void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    snprintf(second, sizeof second, "%s_v2", name);
    if (!(*function = dlsym(self, second))) *function = dlsym(self, name);
    return 0;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    if (depth) depth--;
    return cuCtxPushCurrent(context);
}

CUresult cuCtxGetDevice(CUdevice *card) { NEED_CONTEXT; *card = CURRENT; return 0; }
CUresult cuStreamCreate(CUstream *stream, unsigned flags) { NEED_CONTEXT; *stream = OWN_STREAM; return 0; }

static void enqueue(Copy step) {
    if (!pending) pending = malloc(MAX_PENDING * sizeof *pending);
    if (queued - done == MAX_PENDING) abort();
    pending[queued++ % MAX_PENDING] = step;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn call, void *data) {
    NEED_CONTEXT;
    NEED(stream == OWN_STREAM);
    enqueue((Copy){.to = data, .call = call});
    return 0;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    NEED(stream == OWN_STREAM && !capture);
    capture = CU_STREAM_CAPTURE_STATUS_ACTIVE, captured_from = queued;
    return 0;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *recorded) {
    NEED(stream == OWN_STREAM && capture);
    size_t count = queued - captured_from;
    int spoiled = capture == CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    capture = CU_STREAM_CAPTURE_STATUS_NONE, queued = captured_from;
    if (spoiled) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    Graph *graph = malloc(sizeof *graph + count * sizeof(Copy));
    for (graph->count = 0; graph->count < count; graph->count++) graph->steps[graph->count] = pending[(queued + graph->count) % MAX_PENDING];
    *recorded = (CUgraph)graph;
    return 0;
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph recorded, unsigned long long flags) {
    size_t size = sizeof(Graph) + ((Graph *)recorded)->count * sizeof(Copy);
    *executable = memcpy(malloc(size), recorded, size);
    return 0;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    NEED_CONTEXT;
    NEED(stream == OWN_STREAM);
    note("graph", CURRENT, 0);
    Graph *graph = (Graph *)executable;
    for (size_t i = 0; i < graph->count; i++) enqueue(graph->steps[i]);
    return 0;
}

CUresult cuGraphDestroy(CUgraph graph) { free(graph); return 0; }
CUresult cuGraphExecDestroy(CUgraphExec executable) { free(executable); return 0; }
