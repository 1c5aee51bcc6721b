// The responses to a call, and the allocators that provide their memory.
#include "call.h"

namespace neso {

struct CallOutput {
  neso_tensor tensor;
  void* buffer_argument;
};

}  // namespace neso

struct TRITONSERVER_InferenceResponse {
  ~TRITONSERVER_InferenceResponse() { release_outputs(); }
  neso::Error* take_outputs(const neso::Recipient& recipient, const neso_event& event);
  void release_outputs();

  neso::Arena arena;
  neso_text model;
  int64_t version;
  neso_text id;
  neso::Parameters parameters;
  neso::OwnedError error;
  neso::CallOutput* outputs = nullptr;
  uint32_t output_count = 0;
  // The allocator may be deleted before the response, so it is only passed along.
  TRITONSERVER_ResponseAllocator* allocator;
  TRITONSERVER_ResponseAllocatorReleaseFn_t release;
};

neso::Error* TRITONSERVER_InferenceResponse::take_outputs(const neso::Recipient& recipient,
                                                          const neso_event& event) {
  if (neso::Error* error = neso::invoke(allocator->start, allocator, recipient.allocator_argument))
    return error;
  outputs = arena.array<neso::CallOutput>(event.output_count);
  for (uint64_t i = 0; i < event.output_count; i++) {
    const neso_buffer& from = event.outputs[i].buffer;
    neso::CallOutput& output = outputs[i];
    output.tensor = arena.copy(event.outputs[i]);
    const char* name = output.tensor.name.data;
    void* data = nullptr;
    TRITONSERVER_MemoryType type;
    int64_t device;
    neso::locate(from, &type, &device);
    if (neso::Error* error = neso::invoke(allocator->allocate, allocator, name, from.size, type,
                                          device, recipient.allocator_argument, &data,
                                          &output.buffer_argument, &type, &device)) {
      return error;
    }
    output.tensor.buffer = {data, from.size, type, device, 0};
    output_count++;
    if (!data && from.size)
      return neso::fail(TRITONSERVER_ERROR_INTERNAL,
                        "the response allocator gave no memory for output '%s'", name);
    TRITONSERVER_BufferAttributes attributes{output.tensor.buffer, nullptr};
    if (neso::Error* error = neso::invoke(allocator->describe, allocator, name, &attributes,
                                          recipient.allocator_argument, output.buffer_argument)) {
      return error;
    }
    if (neso::Error* error = neso::copy_bytes(output.tensor.buffer, from)) return error;
  }
  return nullptr;
}

void TRITONSERVER_InferenceResponse::release_outputs() {
  for (uint32_t i = 0; i < output_count; i++) {
    const neso_buffer& buffer = outputs[i].tensor.buffer;
    if (!buffer.data) continue;  // as in Triton
    const auto type = static_cast<TRITONSERVER_MemoryType>(buffer.memory_type);
    neso::report("releasing an output's buffer",
                 neso::invoke(release, allocator, buffer.data, outputs[i].buffer_argument,
                              buffer.size, type, buffer.device));
  }
  output_count = 0;
}

TRITONSERVER_InferenceResponse* neso::make_response(const TRITONSERVER_InferenceRequest& request,
                                                    const neso_event& event, int64_t version) {
  auto* response = new TRITONSERVER_InferenceResponse;
  response->model = response->arena.copy(text_of(request.model));
  response->version = version < 0 ? request.version : version;
  response->id = response->arena.copy(text_of(request.id));
  response->parameters.assign(response->arena, event.parameters, event.parameter_count);
  response->allocator = request.recipient.allocator;
  response->release = request.recipient.allocator->release;
  response->error.reset(event.error ? clone(event.error)
                                    : response->take_outputs(request.recipient, event));
  if (response->error) response->release_outputs();
  return response;
}

TRITONSERVER_Error* TRITONSERVER_ResponseAllocatorNew(
    TRITONSERVER_ResponseAllocator** allocator, TRITONSERVER_ResponseAllocatorAllocFn_t alloc,
    TRITONSERVER_ResponseAllocatorReleaseFn_t release,
    TRITONSERVER_ResponseAllocatorStartFn_t start) try {
  *allocator = new TRITONSERVER_ResponseAllocator{alloc, release, start, nullptr};
  return nullptr;
} catch (...) {
  return neso::caught();
}

TRITONSERVER_Error* TRITONSERVER_ResponseAllocatorDelete(
    TRITONSERVER_ResponseAllocator* allocator) {
  delete allocator;
  return nullptr;
}

// The model that answers is in another process, and cannot ask. An error would fail calls that
// work without the hint.
TRITONSERVER_Error* TRITONSERVER_ResponseAllocatorSetQueryFunction(
    TRITONSERVER_ResponseAllocator*, TRITONSERVER_ResponseAllocatorQueryFn_t query) {
  static std::atomic<bool> warned{false};
  if (!query || warned.exchange(true)) return nullptr;
  return TRITONSERVER_LogMessage(
      TRITONSERVER_LOG_WARN, "", 0,
      "TRITONSERVER_ResponseAllocatorSetQueryFunction has no effect: a call's outputs are copied "
      "to wherever its allocator puts them");
}

TRITONSERVER_Error* TRITONSERVER_ResponseAllocatorSetBufferAttributesFunction(
    TRITONSERVER_ResponseAllocator* allocator,
    TRITONSERVER_ResponseAllocatorBufferAttributesFn_t describe) {
  allocator->describe = describe;
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_InferenceResponseDelete(TRITONSERVER_InferenceResponse* response) {
  delete response;
  return nullptr;
}

// The caller gets its own copy. NVIDIA documents the error as the response's, but Triton makes a
// new one each time, and backends delete it.
TRITONSERVER_Error* TRITONSERVER_InferenceResponseError(TRITONSERVER_InferenceResponse* response) {
  return neso::clone(response->error.get());
}

TRITONSERVER_Error* TRITONSERVER_InferenceResponseModel(TRITONSERVER_InferenceResponse* response,
                                                        const char** model_name,
                                                        int64_t* model_version) {
  *model_name = response->model.data;
  *model_version = response->version;
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_InferenceResponseId(TRITONSERVER_InferenceResponse* response,
                                                     const char** request_id) {
  *request_id = response->id.data;
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_InferenceResponseParameterCount(
    TRITONSERVER_InferenceResponse* response, uint32_t* count) {
  *count = response->parameters.size();
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_InferenceResponseParameter(
    TRITONSERVER_InferenceResponse* response, uint32_t index, const char** name,
    TRITONSERVER_ParameterType* type, const void** value) {
  return response->parameters.get(index, name, type, value);
}

TRITONSERVER_Error* TRITONSERVER_InferenceResponseOutputCount(
    TRITONSERVER_InferenceResponse* response, uint32_t* count) {
  *count = response->output_count;
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_InferenceResponseOutput(
    TRITONSERVER_InferenceResponse* response, uint32_t index, const char** name,
    TRITONSERVER_DataType* datatype, const int64_t** shape, uint64_t* dim_count, const void** data,
    size_t* byte_size, TRITONSERVER_MemoryType* memory_type, int64_t* device, void** buffer_userp) {
  if (index >= response->output_count)
    return neso::out_of_range("outputs", index, response->output_count);
  const neso_tensor& tensor = response->outputs[index].tensor;
  *name = tensor.name.data;
  *datatype = static_cast<TRITONSERVER_DataType>(tensor.type);
  *shape = tensor.shape;
  *dim_count = tensor.rank;
  *data = tensor.buffer.data;
  *byte_size = tensor.buffer.size;
  neso::locate(tensor.buffer, memory_type, device);
  *buffer_userp = response->outputs[index].buffer_argument;
  return nullptr;
}

TRITONSERVER_Error* TRITONSERVER_InferenceResponseOutputClassificationLabel(
    TRITONSERVER_InferenceResponse* response, uint32_t index, size_t class_index,
    const char** label) try {
  if (index >= response->output_count)
    return neso::out_of_range("outputs", index, response->output_count);
  neso_question question = neso::question(NESO_ASK_LABEL, response->model.data, response->version);
  question.text = response->outputs[index].tensor.name;
  question.number = class_index;
  std::string answer;
  if (neso::Error* error = neso::ask(question, &answer)) return error;
  *label = answer.empty() ? nullptr : response->arena.copy(neso::text_of(answer)).data;
  return nullptr;
} catch (...) {
  return neso::caught();
}
