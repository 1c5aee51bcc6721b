// A sequence's state. The server keeps it: it arrives as an input, and leaves as an output.
#include "instance.h"
#include "request.h"

TRITONSERVER_Error* TRITONBACKEND_StateNew(TRITONBACKEND_State** state,
                                           TRITONBACKEND_Request* request, const char* name,
                                           TRITONSERVER_DataType datatype, const int64_t* shape,
                                           uint32_t dim_count) try {
  *state = nullptr;
  const TRITONBACKEND_ModelInstance& instance = *request->instance;
  if (instance.states.empty()) {
    return neso::fail(TRITONSERVER_ERROR_INVALID_ARG,
                      "unable to add state '%s'. State configuration is missing for model '%s'.",
                      name, instance.model.name.c_str());
  }
  if (!instance.has_state(neso::text_of(name))) {
    return neso::fail(
        TRITONSERVER_ERROR_INVALID_ARG,
        "state '%s' is not a valid state name; use an output_name from sequence_batching.state",
        name);
  }
  if (!request->states) request->states = std::make_unique<neso::Outputs>();
  neso::Outputs& states = *request->states;
  auto* made = states.arena.array<TRITONBACKEND_State>(1);
  if (neso::Error* error = states.declare(made, name, datatype, shape, dim_count)) return error;
  made->all = &states;
  *state = made;
  return nullptr;
} catch (...) {
  return neso::caught();
}

TRITONSERVER_Error* TRITONBACKEND_StateBuffer(TRITONBACKEND_State* state, void** buffer,
                                              uint64_t byte_size,
                                              TRITONSERVER_MemoryType* memory_type,
                                              int64_t* device) {
  neso_buffer& memory = state->attributes.buffer;
  // Unlike an output's buffer, a state's may be asked for again.
  if (memory.data && memory.size == byte_size) {
    *buffer = memory.data;
    neso::locate(memory, memory_type, device);
    return nullptr;
  }
  if (memory.token) neso::go.free(memory.token);
  memory = {};
  return state->allocate(buffer, byte_size, memory_type, device);
}

TRITONSERVER_Error* TRITONBACKEND_StateBufferAttributes(
    TRITONBACKEND_State* state, TRITONSERVER_BufferAttributes** attributes) {
  *attributes = &state->attributes;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_StateUpdate(TRITONBACKEND_State* state) {
  if (state->tensor.name.size == 0) return nullptr;  // a later one has replaced it
  // It replaces those before it, as in each round of a rescheduled request.
  for (TRITONBACKEND_Output* earlier = state->all->first; earlier != state;
       earlier = earlier->next) {
    if (!neso::same(earlier->tensor.name, state->tensor.name)) continue;
    earlier->tensor.name.size = 0;
    static_cast<TRITONBACKEND_State*>(earlier)->updated = false;
  }
  state->updated = true;
  return nullptr;
}
