#include "response.h"

neso::Outputs::~Outputs() {
  for (TRITONBACKEND_Output* output = first; output; output = output->next) {
    if (output->attributes.buffer.token) go.free(output->attributes.buffer.token);
  }
}

neso::Error* neso::Outputs::declare(TRITONBACKEND_Output* output, const char* name,
                                    TRITONSERVER_DataType type, const int64_t* shape,
                                    uint32_t rank) {
  if (!name || (rank && !shape))
    return fail(TRITONSERVER_ERROR_INVALID_ARG, "an output needs a name and a shape");
  output->arena = &arena;
  output->tensor = arena.copy(neso_tensor{text_of(name), type, shape, rank, {}});
  add(output);
  return nullptr;
}

TRITONBACKEND_Output* neso::Outputs::find(neso_text name) const {
  TRITONBACKEND_Output* output = first;
  while (output && !same(output->tensor.name, name)) output = output->next;
  return output;
}

neso::Error* TRITONBACKEND_Output::allocate(void** buffer, uint64_t size,
                                            TRITONSERVER_MemoryType* memory_type,
                                            int64_t* device) noexcept try {
  *buffer = nullptr;
  if (attributes.buffer.data) {
    return neso::fail(TRITONSERVER_ERROR_ALREADY_EXISTS,
                      "allocated buffer for output '%s' already exists", tensor.name.data);
  }
  // BYTES never travel on a card.
  const bool for_card =
      *memory_type == TRITONSERVER_MEMORY_GPU && size > 0 && tensor.type != TRITONSERVER_TYPE_BYTES;
  neso_buffer memory{};
  if (for_card) {
    memory = {nullptr, size, TRITONSERVER_MEMORY_GPU, *device, 0};
    if (neso::Error* error = neso::from_go(neso::go.allocate(&memory, 1))) return error;
  }
  // What a backend left unwritten would otherwise show its caller the data of earlier requests.
  if (!memory.data) memory = {arena->zeros(size), size, TRITONSERVER_MEMORY_CPU, 0, 0};
  attributes.buffer = memory;
  *buffer = memory.data;
  neso::locate(memory, memory_type, device);
  return nullptr;
} catch (...) {
  return neso::caught();
}

TRITONSERVER_Error* TRITONBACKEND_OutputBuffer(TRITONBACKEND_Output* output, void** buffer,
                                               uint64_t byte_size,
                                               TRITONSERVER_MemoryType* memory_type,
                                               int64_t* device) {
  return output->allocate(buffer, byte_size, memory_type, device);
}

TRITONSERVER_Error* TRITONBACKEND_OutputBufferAttributes(
    TRITONBACKEND_Output* output, TRITONSERVER_BufferAttributes** attributes) {
  *attributes = &output->attributes;
  return nullptr;
}
