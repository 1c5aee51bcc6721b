#pragma once

#include "go.h"

struct TRITONSERVER_BufferAttributes {
  neso_buffer buffer{};
  std::unique_ptr<char[]> ipc_handle;
};

struct TRITONBACKEND_MemoryManager {};

namespace neso {

inline bool on_card(const neso_buffer& buffer) {
  return buffer.memory_type == TRITONSERVER_MEMORY_GPU;
}

inline void locate(const neso_buffer& buffer, TRITONSERVER_MemoryType* memory_type,
                   int64_t* device) {
  *memory_type = static_cast<TRITONSERVER_MemoryType>(buffer.memory_type);
  *device = buffer.device;
}

// Copies from.size bytes, wherever the two are.
Error* copy_bytes(const neso_buffer& to, const neso_buffer& from);

}  // namespace neso
