#include "request.h"

#include "instance.h"

bool neso::borrows(const neso_request& request) {
  for (uint64_t i = 0; i < request.input_count; i++) {
    if (request.inputs[i].buffer.token) return true;
  }
  return false;
}

TRITONBACKEND_Request::TRITONBACKEND_Request(TRITONBACKEND_ModelInstance& instance,
                                             const neso_request& from)
    : TRITONBACKEND_ResponseFactory(instance, from.handle),
      id(arena.copy(from.id)),
      inputs(arena.array<TRITONBACKEND_Input>(from.input_count)),
      input_count(from.input_count),
      flags(from.flags),
      sequence_number(from.sequence_number),
      sequence_text(arena.copy(from.sequence_text)),
      timeout_microseconds(from.timeout_microseconds),
      borrows_(neso::borrows(from)) {
  for (uint32_t i = 0; i < input_count; i++) {
    inputs[i].tensor = arena.copy(from.inputs[i]);
    neso_buffer& buffer = inputs[i].attributes.buffer = from.inputs[i].buffer;
    if (!buffer.token) buffer.data = arena.copy(buffer.data, buffer.size);
  }
  list_outputs(from);
  parameters.assign(arena, from.parameters, from.parameter_count);
  if (from.traced)
    trace.reset(new TRITONSERVER_InferenceTrace{handle, neso::string_of(from.trace_context)});
}

void TRITONBACKEND_Request::list_outputs(const neso_request& from) {
  if (from.output_count == 0) {
    outputs = instance->outputs.data();
    output_count = instance->outputs.size();
    return;
  }
  auto* names = arena.array<neso_text>(from.output_count);
  output_count = 0;
  for (uint64_t i = 0; i < from.output_count; i++) {
    // The server asks for states as outputs, but a backend knows them apart.
    const neso_text name = from.outputs[i];
    if (!instance->has_state(name) || instance->has_output(name))
      names[output_count++] = arena.copy(name);
  }
  outputs = names;
}

bool TRITONBACKEND_Request::release() noexcept {
  if (released_.exchange(true)) return false;
  settle_states();
  if (borrows_) {
    neso_event event{};
    event.handle = handle;
    event.flags = NESO_RELEASED;
    neso::Execution::post(instance, event, nullptr);
  }
  drop();
  return true;
}

bool TRITONBACKEND_Request::take_back(const neso::Error& error) noexcept {
  const bool told = abort(error);
  release();
  return told;
}

void TRITONBACKEND_Request::continue_sequence(const neso_tensor& not_starting) {
  flags &= ~TRITONSERVER_REQUEST_FLAG_SEQUENCE_START;
  if (TRITONBACKEND_Input* control = find_input(not_starting.name))
    control->attributes.buffer = not_starting.buffer;
  if (!states) return;
  for (const neso_state& names : instance->states) {
    const auto* state = static_cast<TRITONBACKEND_State*>(states->find(names.output));
    TRITONBACKEND_Input* input = find_input(names.input);
    if (!state || !state->updated || !input) continue;
    const neso_text name = input->tensor.name;
    input->tensor = state->tensor;
    input->tensor.name = name;
    input->attributes.buffer = state->attributes.buffer;
  }
}

TRITONBACKEND_Input* TRITONBACKEND_Request::find_input(neso_text name) const {
  for (uint32_t i = 0; i < input_count; i++) {
    if (neso::same(inputs[i].tensor.name, name)) return &inputs[i];
  }
  return nullptr;
}

bool TRITONBACKEND_Request::wants(neso_text output) const {
  for (uint32_t i = 0; i < output_count; i++) {
    if (neso::same(outputs[i], output)) return true;
  }
  return instance->has_state(output);
}

TRITONSERVER_Error* TRITONBACKEND_RequestRelease(TRITONBACKEND_Request* request,
                                                 uint32_t flags) try {
  if (flags & TRITONSERVER_REQUEST_RELEASE_RESCHEDULE) {
    if (request->instance->rescheduler) return request->instance->rescheduler->add(request);
    return neso::fail(
        TRITONSERVER_ERROR_INVALID_ARG,
        "Request is released with TRITONSERVER_REQUEST_RELEASE_RESCHEDULE, while the model is not "
        "configured to handle such a request; set sequence_batching { iterative_sequence: true }");
  }
  return request->release()
             ? nullptr
             : neso::fail(TRITONSERVER_ERROR_INVALID_ARG, "the request has been released already");
} catch (...) {
  return neso::caught();
}

TRITONSERVER_Error* TRITONBACKEND_RequestId(TRITONBACKEND_Request* request, const char** id) {
  *id = request->id.data;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_RequestCorrelationId(TRITONBACKEND_Request* request,
                                                       uint64_t* id) {
  if (request->sequence_text.size)
    return neso::fail(TRITONSERVER_ERROR_INVALID_ARG,
                      "correlation ID in request is not an unsigned int");
  *id = request->sequence_number;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_RequestCorrelationIdString(TRITONBACKEND_Request* request,
                                                             const char** id) {
  if (!request->sequence_text.size)
    return neso::fail(TRITONSERVER_ERROR_INVALID_ARG, "correlation ID in request is not a string");
  *id = request->sequence_text.data;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_RequestFlags(TRITONBACKEND_Request* request, uint32_t* flags) {
  *flags = request->flags;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_InferenceRequestTimeoutMicroseconds(
    TRITONBACKEND_Request* request, uint64_t* timeout) {
  *timeout = request->timeout_microseconds;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_RequestIsCancelled(TRITONBACKEND_Request* request,
                                                     bool* cancelled) {
  *cancelled = request->cancelled();
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_RequestTrace(TRITONBACKEND_Request* request,
                                               TRITONSERVER_InferenceTrace** trace) {
  *trace = request->trace.get();
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_RequestParameterCount(TRITONBACKEND_Request* request,
                                                        uint32_t* count) {
  *count = request->parameters.size();
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_RequestParameter(TRITONBACKEND_Request* request, uint32_t index,
                                                   const char** key,
                                                   TRITONSERVER_ParameterType* type,
                                                   const void** value) {
  return request->parameters.get(index, key, type, value);
}

TRITONSERVER_Error* TRITONBACKEND_RequestOutputCount(TRITONBACKEND_Request* request,
                                                     uint32_t* count) {
  *count = request->output_count;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_RequestOutputName(TRITONBACKEND_Request* request, uint32_t index,
                                                    const char** name) {
  *name = nullptr;
  if (index >= request->output_count)
    return neso::out_of_range("requested outputs", index, request->output_count);
  *name = request->outputs[index].data;
  return nullptr;
}

// Any output can be had on the host, where most are bound.
TRITONSERVER_Error* TRITONBACKEND_RequestOutputBufferProperties(
    TRITONBACKEND_Request*, const char*, size_t*, TRITONSERVER_MemoryType* memory_type,
    int64_t* device) {
  neso::locate({}, memory_type, device);
  return nullptr;
}
