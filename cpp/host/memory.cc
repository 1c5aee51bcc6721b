// The memory manager, from which a backend takes its working memory.
#include <cinttypes>
#include <cstdlib>
#include <map>
#include <mutex>

#include "buffer.h"

namespace {

// Go's tokens for the pinned memory and the cards' memory that a backend holds.
struct Lent {
  std::mutex mutex;
  std::map<void*, uint64_t> tokens;
};

// Never destroyed, as a backend's threads may outlast the process's destructors.
Lent& lent() {
  static Lent* lent = new Lent;
  return *lent;
}

}  // namespace

TRITONSERVER_Error* TRITONBACKEND_MemoryManagerAllocate(TRITONBACKEND_MemoryManager*, void** buffer,
                                                        TRITONSERVER_MemoryType memory_type,
                                                        int64_t device, uint64_t byte_size) {
  *buffer = nullptr;
  if (byte_size == 0) return nullptr;
  neso_buffer memory{nullptr, byte_size, memory_type, device, 0};
  if (memory_type != TRITONSERVER_MEMORY_CPU) {
    neso::OwnedError error(neso::from_go(neso::go.allocate(&memory, 0)));
    if (error && memory_type == TRITONSERVER_MEMORY_GPU) return error.release();
  }
  if (memory.data) {
    try {
      const std::lock_guard lock(lent().mutex);
      lent().tokens[memory.data] = memory.token;
    } catch (...) {
      neso::go.free(memory.token);
      return neso::caught();
    }
  } else if (memory_type != TRITONSERVER_MEMORY_GPU) {
    // Pageable memory serves where pinned is asked for. NVIDIA's backends would fall back
    // to it themselves, but they leak the error each time.
    memory.data = std::malloc(byte_size);
  }
  if (!memory.data) {
    return neso::fail(TRITONSERVER_ERROR_UNAVAILABLE,
                      "cannot allocate %" PRIu64 " bytes of %s memory", byte_size,
                      TRITONSERVER_MemoryTypeString(memory_type));
  }
  *buffer = memory.data;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_MemoryManagerFree(TRITONBACKEND_MemoryManager*, void* buffer,
                                                    TRITONSERVER_MemoryType memory_type,
                                                    int64_t) try {
  if (!buffer) return nullptr;
  if (memory_type != TRITONSERVER_MEMORY_CPU) {
    std::unique_lock lock(lent().mutex);
    const auto entry = lent().tokens.extract(buffer);
    lock.unlock();
    if (entry) {
      neso::go.free(entry.mapped());
      return nullptr;
    }
  }
  if (memory_type == TRITONSERVER_MEMORY_GPU) {
    return neso::fail(
        TRITONSERVER_ERROR_INVALID_ARG,
        "the GPU memory at %p is not from TRITONBACKEND_MemoryManagerAllocate, or is free already",
        buffer);
  }
  std::free(buffer);
  return nullptr;
} catch (...) {
  return neso::caught();
}
