// An IPC handle names a memfd in its maker, which has taken the place of the allocation's
// bytes. Its last word is checked, so a handle that is passed in part is refused.
typedef struct { int pid, file, card; size_t size; char unused[32]; uint64_t mark; } Handle;
_Static_assert(sizeof(Handle) == sizeof(CUipcMemHandle), "");

#define HANDLE_MARK 0x6e65736f20697063

CUresult cuIpcGetMemHandle(CUipcMemHandle *out, CUdeviceptr address) {
    Region *r = find(address, 1);
    NEED_CONTEXT;
    NEED(r && r->address == address);
    Handle handle = {getpid(), memfd_create("simulated-ipc", MFD_CLOEXEC), r->card, r->size, {0}, HANDLE_MARK};
    NEED(write(handle.file, r->shadow, r->size) == (ssize_t)r->size);
    NEED(mmap(r->shadow, r->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, handle.file, 0) != MAP_FAILED);
    memcpy(out, &handle, sizeof handle);
    return 0;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle given, unsigned flags) {
    Handle handle;
    char path[64];
    memcpy(&handle, &given, sizeof handle);
    NEED_CONTEXT;
    NEED(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS && handle.mark == HANDLE_MARK && handle.card == CURRENT);
    if (handle.pid == getpid()) return CUDA_ERROR_INVALID_CONTEXT;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.pid, handle.file);
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0) return CUDA_ERROR_INVALID_HANDLE;
    *address = (uintptr_t)pages(handle.size, PROT_NONE);
    add((Region){*address, mmap(NULL, handle.size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), handle.size, CURRENT, 1});
    note("ipc-open", CURRENT, handle.size);
    return close(file);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
    NEED_CONTEXT;
    note("ipc-close", CURRENT, 0);
    return cuMemFree(address);
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
    Region *r = find(address, 1);
    NEED_CONTEXT;
    if (!r) return CUDA_ERROR_NOT_FOUND;
    *base = r->address, *size = r->size;
    return 0;
}
