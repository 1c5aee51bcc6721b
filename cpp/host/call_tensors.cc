// A call's inputs, and the outputs that it asks for.
#include "call.h"

namespace {

neso::CallInput* input_named(TRITONSERVER_InferenceRequest* request, const char* name) {
  for (neso::CallInput& input : request->inputs) {
    if (input.name == name) return &input;
  }
  return nullptr;
}

std::vector<std::string>::iterator output_named(TRITONSERVER_InferenceRequest* request,
                                                const char* name) {
  auto output = request->outputs.begin();
  while (output != request->outputs.end() && *output != name) ++output;
  return output;
}

neso::Error* no_such_input(const char* name) {
  return neso::fail(TRITONSERVER_ERROR_INVALID_ARG, "input '%s' does not exist in request", name);
}

}  // namespace

TRITONSERVER_Error* TRITONSERVER_InferenceRequestAddInput(TRITONSERVER_InferenceRequest* request,
                                                          const char* name,
                                                          TRITONSERVER_DataType datatype,
                                                          const int64_t* shape,
                                                          uint64_t dim_count) try {
  if (input_named(request, name))
    return neso::fail(TRITONSERVER_ERROR_INVALID_ARG, "input '%s' already exists in request", name);
  request->inputs.push_back({name, datatype, {shape, shape + dim_count}, {}});
  return nullptr;
} catch (...) {
  return neso::caught();
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestRemoveInput(TRITONSERVER_InferenceRequest* request,
                                                             const char* name) {
  const neso::CallInput* input = input_named(request, name);
  if (!input) return no_such_input(name);
  request->inputs.erase(request->inputs.begin() + (input - request->inputs.data()));
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestRemoveAllInputs(
    TRITONSERVER_InferenceRequest* request) {
  request->inputs.clear();
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestAppendInputData(
    TRITONSERVER_InferenceRequest* request, const char* name, const void* data, size_t byte_size,
    TRITONSERVER_MemoryType memory_type, int64_t device) try {
  neso::CallInput* input = input_named(request, name);
  if (!input) return no_such_input(name);
  if (byte_size)
    input->pieces.push_back({const_cast<void*>(data), byte_size, memory_type, device, 0});
  return nullptr;
} catch (...) {
  return neso::caught();
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestAppendInputDataWithBufferAttributes(
    TRITONSERVER_InferenceRequest* request, const char* name, const void* data,
    TRITONSERVER_BufferAttributes* attributes) {
  const neso_buffer& buffer = attributes->buffer;
  return TRITONSERVER_InferenceRequestAppendInputData(
      request, name, data, buffer.size, static_cast<TRITONSERVER_MemoryType>(buffer.memory_type),
      buffer.device);
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestRemoveAllInputData(
    TRITONSERVER_InferenceRequest* request, const char* name) {
  neso::CallInput* input = input_named(request, name);
  if (!input) return no_such_input(name);
  input->pieces.clear();
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestAddRequestedOutput(
    TRITONSERVER_InferenceRequest* request, const char* name) try {
  if (output_named(request, name) == request->outputs.end()) request->outputs.emplace_back(name);
  return nullptr;
} catch (...) {
  return neso::caught();
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestRemoveRequestedOutput(
    TRITONSERVER_InferenceRequest* request, const char* name) {
  const auto output = output_named(request, name);
  if (output != request->outputs.end()) request->outputs.erase(output);
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_InferenceRequestRemoveAllRequestedOutputs(
    TRITONSERVER_InferenceRequest* request) {
  request->outputs.clear();
  return nullptr;
}
