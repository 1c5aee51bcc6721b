// A request's inputs. Each is one buffer, which is the same under every host policy.
#include "request.h"

TRITONSERVER_Error* TRITONBACKEND_RequestInputCount(TRITONBACKEND_Request* request,
                                                    uint32_t* count) {
  *count = request->input_count;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_RequestInputByIndex(TRITONBACKEND_Request* request,
                                                      uint32_t index, TRITONBACKEND_Input** input) {
  *input = nullptr;
  if (index >= request->input_count)
    return neso::out_of_range("inputs", index, request->input_count);
  *input = &request->inputs[index];
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_RequestInputName(TRITONBACKEND_Request* request, uint32_t index,
                                                   const char** name) {
  TRITONBACKEND_Input* input;
  neso::Error* error = TRITONBACKEND_RequestInputByIndex(request, index, &input);
  *name = error ? nullptr : input->tensor.name.data;
  return error;
}

TRITONSERVER_Error* TRITONBACKEND_RequestInput(TRITONBACKEND_Request* request, const char* name,
                                               TRITONBACKEND_Input** input) {
  *input = request->find_input(neso::text_of(name));
  return *input ? nullptr
                : neso::fail(TRITONSERVER_ERROR_INVALID_ARG, "unknown request input name %s", name);
}

TRITONSERVER_Error* TRITONBACKEND_InputProperties(TRITONBACKEND_Input* input, const char** name,
                                                  TRITONSERVER_DataType* datatype,
                                                  const int64_t** shape, uint32_t* dim_count,
                                                  uint64_t* byte_size, uint32_t* buffer_count) {
  if (name) *name = input->tensor.name.data;
  if (datatype) *datatype = static_cast<TRITONSERVER_DataType>(input->tensor.type);
  if (shape) *shape = input->tensor.shape;
  if (dim_count) *dim_count = input->tensor.rank;
  if (byte_size) *byte_size = input->attributes.buffer.size;
  if (buffer_count) *buffer_count = 1;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_InputPropertiesForHostPolicy(
    TRITONBACKEND_Input* input, const char*, const char** name, TRITONSERVER_DataType* datatype,
    const int64_t** shape, uint32_t* dim_count, uint64_t* byte_size, uint32_t* buffer_count) {
  return TRITONBACKEND_InputProperties(input, name, datatype, shape, dim_count, byte_size,
                                       buffer_count);
}

TRITONSERVER_Error* TRITONBACKEND_InputBuffer(TRITONBACKEND_Input* input, uint32_t index,
                                              const void** buffer, uint64_t* byte_size,
                                              TRITONSERVER_MemoryType* memory_type,
                                              int64_t* device) {
  *buffer = nullptr;
  *byte_size = 0;
  if (index != 0) return neso::out_of_range("buffers", index, 1);
  *buffer = input->attributes.buffer.data;
  *byte_size = input->attributes.buffer.size;
  neso::locate(input->attributes.buffer, memory_type, device);
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_InputBufferForHostPolicy(TRITONBACKEND_Input* input, const char*,
                                                           uint32_t index, const void** buffer,
                                                           uint64_t* byte_size,
                                                           TRITONSERVER_MemoryType* memory_type,
                                                           int64_t* device) {
  return TRITONBACKEND_InputBuffer(input, index, buffer, byte_size, memory_type, device);
}

TRITONSERVER_Error* TRITONBACKEND_InputBufferAttributes(
    TRITONBACKEND_Input* input, uint32_t index, const void** buffer,
    TRITONSERVER_BufferAttributes** attributes) {
  *buffer = nullptr;
  *attributes = nullptr;
  if (index != 0) return neso::out_of_range("buffers", index, 1);
  *buffer = input->attributes.buffer.data;
  *attributes = &input->attributes;
  return nullptr;
}
