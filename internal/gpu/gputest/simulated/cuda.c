// A simulated driver, as strict as a real one where tests can gain by it. The host faults
// if it touches device memory, calls need a current context, and a copy that may be
// asynchronous happens only when its thread waits.
#include "cards.h"

#include <cuda.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_REGIONS = 4096, MAX_PENDING = 4096, GRANULARITY = 2 << 20, PINNED = -1 };

// A region's bytes are at shadow. Its address is that of pages that nobody may touch.
typedef struct { uintptr_t address; char *shadow; size_t size; int card, accessible; } Region;
typedef struct { void *to; const void *from; size_t size; CUhostFn call; } Copy; // or else call(to)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Region regions[MAX_REGIONS];
static int visible[MAX_CARDS], visible_count, started, log_file = -1;

static __thread int stack[8], depth;
static __thread Copy *pending;
static __thread size_t queued, done;
static __thread CUstreamCaptureStatus capture;

#define OWN_STREAM ((CUstream)0x100)

#define NEED_CONTEXT if (!depth) return CUDA_ERROR_INVALID_CONTEXT
#define NEED(condition) if (!(condition)) return CUDA_ERROR_INVALID_VALUE
#define CURRENT stack[depth - 1]

static void note(const char *event, int card, size_t bytes) {
    if (log_file >= 0) dprintf(log_file, "%d %s %d %zu\n", getpid(), event, card, bytes);
}

CUresult cuInit(unsigned flags) {
    if (!started) {
        read_cards();
        const char *list = getenv("CUDA_VISIBLE_DEVICES"), *log = getenv("SIMULATED_GPU_LOG");
        for (int card = 0, used; visible_count < card_count; card++) {
            if (list && (sscanf(list, "%d%n", &card, &used) != 1 || card < 0 || card >= card_count)) break;
            if (list) list += used + (list[used] == ',');
            visible[visible_count++] = card;
        }
        if (log) log_file = open(log, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
        note("start", 0, 0);
        started = 1;
    }
    return visible_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version) { *version = CUDA_VERSION; return 0; }
CUresult cuGetErrorString(CUresult error, const char **text) { *text = "simulated failure"; return 0; }
CUresult cuDeviceGetCount(int *count) { *count = visible_count; return 0; }
CUresult cuDeviceGetName(char *name, int size, CUdevice card) { snprintf(name, size, "Simulated GPU %d", card); return 0; }
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice card) { memset(uuid, uuid_byte(card), sizeof *uuid); return 0; }
CUresult cuDeviceGetPCIBusId(char *id, int size, CUdevice card) { snprintf(id, size, BUS_ID, card); return 0; }
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice card) { *bytes = CARD_BYTES; return 0; }

CUresult cuDeviceGet(CUdevice *card, int ordinal) {
    if (ordinal < 0 || ordinal >= visible_count) return CUDA_ERROR_INVALID_DEVICE;
    *card = visible[ordinal];
    return 0;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice card) {
    NEED(attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR || attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? cards[card].major : cards[card].minor;
    return 0;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice card) {
    note("context", card, 0);
    *context = (CUcontext)(intptr_t)(card + 1);
    return 0;
}

CUresult cuCtxPushCurrent(CUcontext context) { NEED(context && depth < 8); stack[depth++] = (intptr_t)context - 1; return 0; }
CUresult cuCtxPopCurrent(CUcontext *context) { NEED_CONTEXT; *context = (CUcontext)(intptr_t)(stack[--depth] + 1); return 0; }

static void add(Region region) {
    pthread_mutex_lock(&lock);
    int i = 0;
    while (regions[i].size) if (++i == MAX_REGIONS) abort();
    regions[i] = region;
    pthread_mutex_unlock(&lock);
}

static Region *find(uintptr_t address, size_t size) {
    Region *found = NULL;
    pthread_mutex_lock(&lock);
    for (Region *r = regions; r < regions + MAX_REGIONS && !found; r++)
        if (r->size && address >= r->address && address + size <= r->address + r->size) found = r;
    pthread_mutex_unlock(&lock);
    return found;
}

static CUresult drop(uintptr_t address) {
    Region *r = find(address, 1);
    NEED(r && r->address == address);
    Region gone = *r;
    pthread_mutex_lock(&lock);
    r->size = 0;
    pthread_mutex_unlock(&lock);
    return munmap(gone.shadow, gone.size);
}

static void *pages(size_t size, int access) { return mmap(NULL, size, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0); }

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    NEED_CONTEXT;
    *free = *total = CARD_BYTES;
    pthread_mutex_lock(&lock);
    for (Region *r = regions; r < regions + MAX_REGIONS; r++)
        if (r->card == CURRENT) *free -= r->size < *free ? r->size : *free;
    pthread_mutex_unlock(&lock);
    return 0;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    size_t free, total;
    NEED_CONTEXT;
    NEED(size);
    if (cuMemGetInfo(&free, &total), size > free) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = (uintptr_t)pages(size, PROT_NONE);
    add((Region){*address, pages(size, PROT_READ | PROT_WRITE), size, CURRENT, 1});
    return 0;
}

CUresult cuMemFree(CUdeviceptr address) {
    NEED_CONTEXT;
    Region *r = find(address, 1);
    size_t size = r ? r->size : 0;
    NEED(!drop(address));
    return munmap((void *)address, size);
}

CUresult cuMemHostAlloc(void **memory, size_t size, unsigned flags) {
    NEED_CONTEXT;
    *memory = pages(size, PROT_READ | PROT_WRITE);
    add((Region){(uintptr_t)*memory, *memory, size, PINNED, 0});
    note("pin", CURRENT, size);
    return 0;
}

CUresult cuMemFreeHost(void *memory) { NEED_CONTEXT; return drop((uintptr_t)memory); }

// simulatedView lets a test's model stand in for a kernel. It is null outside device memory.
void *simulatedView(CUdeviceptr address, size_t size) {
    Region *r = find(address, size);
    return r && r->accessible ? r->shadow + (address - r->address) : NULL;
}

static CUresult wait_for(size_t count) {
    NEED_CONTEXT;
    if (capture) return capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    for (; done < count; done++) {
        Copy c = pending[done % MAX_PENDING];
        if (c.call) c.call(c.to);
        else memcpy(c.to, c.from, c.size);
    }
    return 0;
}

static CUresult start_copy(const char *event, void *to, const void *from, size_t size, CUstream stream, int may_wait) {
    NEED_CONTEXT;
    NEED(to && from && (stream == CU_STREAM_PER_THREAD || stream == OWN_STREAM));
    note(event, CURRENT, size);
    if (!pending) pending = malloc(MAX_PENDING * sizeof *pending);
    pending[queued++ % MAX_PENDING] = (Copy){to, from, size};
    return may_wait && queued - done < MAX_PENDING ? 0 : wait_for(queued);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    return start_copy("to-device", simulatedView(to, size), from, size, stream, find((uintptr_t)from, size) != NULL);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    return start_copy("to-host", to, simulatedView(from, size), size, stream, find((uintptr_t)to, size) != NULL);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    return start_copy("on-device", simulatedView(to, size), simulatedView(from, size), size, stream, 1);
}

CUresult cuStreamSynchronize(CUstream stream) { return wait_for(queued); }
CUresult cuCtxSynchronize(void) { return wait_for(queued); }

// An event is a place in its thread's copies.
CUresult cuEventCreate(CUevent *event, unsigned flags) { NEED_CONTEXT; *event = calloc(1, sizeof(size_t)); return 0; }
CUresult cuEventRecord(CUevent event, CUstream stream) { NEED_CONTEXT; *(size_t *)event = queued; return 0; }
CUresult cuEventSynchronize(CUevent event) { return wait_for(*(size_t *)event); }
CUresult cuEventDestroy(CUevent event) { free(event); return 0; }

// A handle to shared memory is a descriptor of a memfd.
static int is_shareable(const CUmemAllocationProp *prop) {
    return prop->type == CU_MEM_ALLOCATION_TYPE_PINNED && prop->requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
           prop->location.type == CU_MEM_LOCATION_TYPE_DEVICE && prop->location.id < visible_count && !prop->win32HandleMetaData;
}

CUresult cuMemGetAllocationGranularity(size_t *size, const CUmemAllocationProp *prop, CUmemAllocationGranularity_flags option) {
    NEED(is_shareable(prop) && option == CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    *size = GRANULARITY;
    return 0;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *prop, unsigned long long flags) {
    if (getenv("SIMULATED_GPU_NO_SHARING")) return CUDA_ERROR_NOT_SUPPORTED;
    NEED(is_shareable(prop) && size % GRANULARITY == 0 && !flags);
    *handle = memfd_create("simulated-gpu", MFD_CLOEXEC);
    note("share", visible[prop->location.id], size);
    return ftruncate(*handle, size) ? CUDA_ERROR_OUT_OF_MEMORY : 0;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) { NEED(!close(handle)); return 0; }

CUresult cuMemExportToShareableHandle(void *out, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type, unsigned long long flags) {
    NEED(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && (*(int *)out = dup(handle)) >= 0);
    return 0;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *descriptor, CUmemAllocationHandleType type) {
    NEED(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && (int)(*handle = fcntl((intptr_t)descriptor, F_DUPFD_CLOEXEC, 0)) >= 0);
    return 0;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint, unsigned long long flags) {
    NEED(size && size % GRANULARITY == 0);
    *address = (uintptr_t)pages(size, PROT_NONE);
    return 0;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) { NEED(!find(address, 1) && !munmap((void *)address, size)); return 0; }

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle, unsigned long long flags) {
    struct stat file;
    NEED_CONTEXT;
    NEED(!offset && !fstat(handle, &file) && (size_t)file.st_size == size);
    add((Region){address, mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, handle, 0), size, CURRENT, 0});
    return 0;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) { return drop(address); }

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t count) {
    Region *r = find(address, size);
    NEED(r && count == 1 && access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    NEED(access->location.type == CU_MEM_LOCATION_TYPE_DEVICE && visible[access->location.id] == r->card);
    r->accessible = 1;
    return 0;
}

#include "ipc.h"
#include "streams.h"
