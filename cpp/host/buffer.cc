#include "buffer.h"

neso::Error* neso::copy_bytes(const neso_buffer& to, const neso_buffer& from) {
  if (from.size == 0) return nullptr;
  if (on_card(to) || on_card(from)) return from_go(go.copy(&to, &from));
  std::memcpy(to.data, from.data, from.size);
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_BufferAttributesNew(
    TRITONSERVER_BufferAttributes** attributes) try {
  *attributes = new TRITONSERVER_BufferAttributes;
  return nullptr;
} catch (...) {
  return neso::caught();
}

TRITONSERVER_Error* TRITONSERVER_BufferAttributesDelete(TRITONSERVER_BufferAttributes* attributes) {
  delete attributes;
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_BufferAttributesByteSize(TRITONSERVER_BufferAttributes* attributes,
                                                          size_t* byte_size) {
  *byte_size = attributes->buffer.size;
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_BufferAttributesSetByteSize(
    TRITONSERVER_BufferAttributes* attributes, size_t byte_size) {
  attributes->buffer.size = byte_size;
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_BufferAttributesMemoryType(
    TRITONSERVER_BufferAttributes* attributes, TRITONSERVER_MemoryType* memory_type) {
  *memory_type = static_cast<TRITONSERVER_MemoryType>(attributes->buffer.memory_type);
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_BufferAttributesSetMemoryType(
    TRITONSERVER_BufferAttributes* attributes, TRITONSERVER_MemoryType memory_type) {
  attributes->buffer.memory_type = memory_type;
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_BufferAttributesMemoryTypeId(
    TRITONSERVER_BufferAttributes* attributes, int64_t* device) {
  *device = attributes->buffer.device;
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_BufferAttributesSetMemoryTypeId(
    TRITONSERVER_BufferAttributes* attributes, int64_t device) {
  attributes->buffer.device = device;
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_BufferAttributesCudaIpcHandle(
    TRITONSERVER_BufferAttributes* attributes, void** handle) {
  *handle = attributes->ipc_handle.get();
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_BufferAttributesSetCudaIpcHandle(
    TRITONSERVER_BufferAttributes* attributes, void* handle) try {
  constexpr size_t kHandleSize = 64;
  std::unique_ptr<char[]> copy;
  if (handle) {
    copy.reset(new char[kHandleSize]);
    std::memcpy(copy.get(), handle, kHandleSize);
  }
  attributes->ipc_handle = std::move(copy);
  return nullptr;
} catch (...) {
  return neso::caught();
}
